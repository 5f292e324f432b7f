package doctor

import (
	"math"

	"golang.org/x/sys/unix"

	"github.com/netverbs/netverbs/cmd/rdmaperf/internal/check"
	"github.com/netverbs/netverbs/cmd/rdmaperf/internal/units"
	"github.com/netverbs/netverbs/verbs"
)

const (
	usualMemlock = 8 << 20 // the kernel's default
	leastMemlock = 1 << 20
)

func checkMemlock(device string) check.Finding {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit); err != nil {
		return finding("memlock", check.Skipped, "%v", err)
	}
	if limit.Cur > math.MaxInt64 {
		return finding("memlock", check.OK, "RLIMIT_MEMLOCK is unlimited")
	}
	f := finding("memlock", check.OK, "RLIMIT_MEMLOCK is %s", units.Memory(int64(limit.Cur)))
	switch {
	case limit.Cur >= usualMemlock:
		return f
	case canPin(device, usualMemlock):
		f.Detail += ", but this process is exempt"
		return f
	case limit.Cur >= leastMemlock:
		f.Status = check.Warning
	default:
		f.Status = check.Failed
	}
	f.Detail += ", and every buffer counts against it; a service needs LimitMEMLOCK=, and a container --ulimit memlock=-1"
	return mend(f, "prlimit --memlock=unlimited --pid $$")
}

func canPin(name string, bytes int) bool {
	device, err := verbs.Open(name)
	if err != nil {
		return false
	}
	defer device.Close()
	pd, err := device.NewPD()
	if err == nil {
		_, err = pd.Alloc(bytes, verbs.AccessLocalWrite)
	}
	return err == nil
}
