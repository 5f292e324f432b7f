//go:build race

package dmasync

import (
	"runtime"
	"unsafe"
)

var token int64

func release() { runtime.RaceReleaseMerge(unsafe.Pointer(&token)) }
func acquire() { runtime.RaceAcquire(unsafe.Pointer(&token)) }
