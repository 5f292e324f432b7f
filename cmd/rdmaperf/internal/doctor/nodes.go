package doctor

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/netverbs/netverbs/cm"
	"github.com/netverbs/netverbs/cmd/rdmaperf/internal/check"
	"github.com/netverbs/netverbs/verbs"
)

func checkCM() check.Finding {
	channel, err := cm.NewChannel()
	if err == nil {
		err = channel.Close()
	}
	return checkNode("/dev/infiniband/rdma_cm", "/sys/class/misc/rdma_cm", err)
}

func readSys(path string) string {
	text, _ := os.ReadFile(path) // callers have a fallback for nothing
	return strings.TrimSpace(string(text))
}

// checkNode explains err, from opening the node that a folder of /sys describes.
func checkNode(node, sysFolder string, err error) check.Finding {
	failed := func(format string, args ...any) check.Finding {
		return finding("node", check.Failed, node+" "+format, args...)
	}
	switch {
	case err == nil:
		return finding("node", check.OK, "%s opens", node)
	case errors.Is(err, syscall.EPERM):
		f := failed("is barred by the container's device rules")
		f.Fix = []string{"docker run --device " + filepath.Dir(node) + " IMAGE"}
		return f
	case errors.Is(err, fs.ErrPermission):
		return mend(failed("may not be opened by user %d", os.Geteuid()), "chmod a+rx "+filepath.Dir(node), "chmod a+rw "+node)
	case !errors.Is(err, verbs.ErrNoDevice):
		return mend(failed("does not work: %v", err), "dmesg")
	}
	major, minor, known := strings.Cut(readSys(sysFolder+"/dev"), ":")
	if !known {
		major, minor = "MAJOR", "MINOR"
	}
	makeNode := fmt.Sprintf("mknod -m 666 %s c %s %s", node, major, minor)
	if exists(node) {
		return mend(failed("is another device's node"), "rm "+node, makeNode)
	}
	return mend(failed("is missing; a container needs --device %s", filepath.Dir(node)), "mkdir -p "+filepath.Dir(node), makeNode)
}
