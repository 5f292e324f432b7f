package rdmatest

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
)

const (
	leakPatience  = 30 * time.Second
	maxLeaksShown = 20
)

// CheckLeaks fails the test if, within 30 s of its end, the process has not given back the
// goroutines, fds, device mappings, pinned memory and kernel RDMA objects that it took after
// this call. Call it first, so that it runs after the test's other cleanups, and not in
// parallel tests. It needs no device, and it does not run the garbage collector, whose
// finalizers would hide a forgotten Close.
func CheckLeaks(t testing.TB) {
	t.Helper()
	checkLeaks(t, leakPatience)
}

func checkLeaks(t testing.TB, patience time.Duration) {
	t.Helper()
	startNetpoller()
	before, err := takeSnapshot()
	if err != nil {
		t.Fatalf("leak check: %v", err)
	}
	t.Cleanup(func() {
		t.Helper()
		if t.Failed() {
			// A test that stopped early has probably skipped its closes.
			patience = min(patience, time.Second)
		}
		var leaks []string
		clean := poll(patience, func() bool {
			after, err := takeSnapshot()
			if leaks = after.since(before); err != nil {
				leaks = append(leaks, "cannot tell: "+err.Error())
			}
			return len(leaks) == 0
		})
		if !clean {
			t.Errorf("%d leaks after %v:\n%s", len(leaks), patience, summarize(leaks))
		}
	})
}

// startNetpoller makes the runtime open the fds that it keeps for good.
func startNetpoller() {
	if r, w, err := os.Pipe(); err == nil {
		_, _ = r.Close(), w.Close()
	}
}

type snapshot struct {
	held   holdings
	pinned int64
}

func takeSnapshot() (snapshot, error) {
	s := snapshot{held: holdings{}}
	s.held.addGoroutines()
	if runtime.GOOS != "linux" {
		return s, nil
	}
	s.pinned = PinnedBytes()
	return s, errors.Join(s.held.addFiles(), s.held.addMappings(), s.held.addKernelObjects())
}

func (s snapshot) since(before snapshot) []string {
	var leaks []string
	for id, description := range s.held {
		if _, ok := before.held[id]; !ok {
			leaks = append(leaks, description)
		}
	}
	if s.pinned > before.pinned {
		leaks = append(leaks, fmt.Sprintf("pinned memory: %d bytes", s.pinned-before.pinned))
	}
	slices.Sort(leaks)
	return leaks
}

// summarize limits each kind of leak apart, so that a flood of one hides no other.
func summarize(leaks []string) string {
	var shown []string
	count := map[string]int{}
	for _, leak := range leaks {
		kind, _, _ := strings.Cut(leak, " ")
		if count[kind]++; count[kind] <= maxLeaksShown {
			shown = append(shown, leak)
		} else if count[kind] == maxLeaksShown+1 {
			shown = append(shown, kind+" ...")
		}
	}
	return strings.Join(shown, "\n")
}

// poll reports whether done became true within the limit.
func poll(limit time.Duration, done func() bool) bool {
	deadline := time.Now().Add(limit)
	for pause := time.Millisecond; !done(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}
