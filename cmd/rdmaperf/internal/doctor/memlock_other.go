//go:build !linux

package doctor

import "github.com/netverbs/netverbs/cmd/rdmaperf/internal/check"

func checkMemlock(string) check.Finding {
	return finding("memlock", check.Skipped, "this is not Linux")
}
