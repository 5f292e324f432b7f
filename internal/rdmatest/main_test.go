//go:build linux

package rdmatest

import (
	"fmt"
	"runtime"
	"slices"
	"testing"
)

func TestMain(m *testing.M) { Main(m) }

// A verdict is a test whose failures and skips are recorded rather than reported.
type verdict struct {
	testing.TB
	failure, skip string
	cleanups      []func()
}

// judge runs body, then its cleanups, as the testing package would.
func judge(t *testing.T, body func(testing.TB)) *verdict {
	v := &verdict{TB: t}
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer func() {
			for _, cleanup := range slices.Backward(v.cleanups) {
				cleanup()
			}
		}()
		body(v)
	}()
	<-done
	return v
}

func (v *verdict) Cleanup(f func())    { v.cleanups = append(v.cleanups, f) }
func (v *verdict) Failed() bool        { return v.failure != "" }
func (v *verdict) Logf(string, ...any) {}
func (v *verdict) Skip(args ...any)    { v.Skipf("%s", fmt.Sprint(args...)) }
func (v *verdict) Fatal(args ...any)   { v.Fatalf("%s", fmt.Sprint(args...)) }

func (v *verdict) Errorf(format string, args ...any) { v.failure += fmt.Sprintf(format, args...) }

func (v *verdict) Fatalf(format string, args ...any) {
	v.Errorf(format, args...)
	runtime.Goexit()
}

func (v *verdict) Skipf(format string, args ...any) {
	v.skip = fmt.Sprintf(format, args...)
	runtime.Goexit()
}
