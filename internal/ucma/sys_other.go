//go:build !linux

package ucma

import "errors"

func open() (int, error) { return -1, errors.ErrUnsupported }

func quickWrite(int, []byte) error { return errors.ErrUnsupported }

func write(int, []byte) error { return errors.ErrUnsupported }
