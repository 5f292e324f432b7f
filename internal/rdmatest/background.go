package rdmatest

import (
	"testing"
	"time"
)

// Background starts a call on a goroutine, and returns a function that waits for its error.
// That fails the test after 30 s, so call it from the test's goroutine.
func Background(t testing.TB, call func() error) (wait func() error) {
	const limit = 30 * time.Second
	result := make(chan error, 1)
	go func() { result <- call() }()
	return func() error {
		t.Helper()
		select {
		case err := <-result:
			return err
		case <-time.After(limit):
			t.Fatal("the call has not returned after", limit)
			return nil
		}
	}
}
