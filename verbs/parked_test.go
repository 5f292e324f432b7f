//go:build linux

package verbs_test

import (
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// awaitParked returns once n goroutines are asleep inside the function of that name.
func awaitParked(t *testing.T, function string, n int) {
	t.Helper()
	buffer := make([]byte, 2<<20)
	require.Eventually(t, func() bool {
		parked := 0
		for stack := range strings.SplitSeq(string(buffer[:runtime.Stack(buffer, true)]), "\n\n") {
			state, _, _ := strings.Cut(stack, "\n")
			asleep := strings.Contains(state, "[select") || strings.Contains(state, "[IO wait") || strings.Contains(state, "[sleep")
			if asleep && strings.Contains(stack, function+"(") {
				parked++
			}
		}
		return parked >= n
	}, patience, 2*time.Millisecond, "%d goroutines parked in %s", n, function)
}
