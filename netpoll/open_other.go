//go:build !linux

package netpoll

import (
	"errors"
	"os"
)

func open(int, string) (*os.File, error) { return nil, errors.ErrUnsupported }
