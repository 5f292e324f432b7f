package trace

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/cilium/ebpf/btf"
)

// A layout is the running kernel's offsets of the fields that the programs read.
type layout struct {
	cqObject, objectHandle, filePrivate, channelQueue int32
}

const btfFolder = "/sys/kernel/btf/"

func isLoaded(module string) bool {
	_, err := os.Stat("/sys/module/" + module)
	return err == nil
}

// checkBTF looks for the files itself, so that it can say what is missing.
func checkBTF() error {
	if _, err := os.Stat(btfFolder + "vmlinux"); err != nil {
		return fmt.Errorf("no BTF at %svmlinux: tracing needs /sys mounted and a kernel built with CONFIG_DEBUG_INFO_BTF", btfFolder)
	}
	if !isLoaded("ib_uverbs") {
		return errors.New("the ib_uverbs module is not loaded, so no process is using RDMA")
	}
	return nil
}

// typesOf returns a module's types, or the kernel's if the module is built in.
func typesOf(cache *btf.Cache, module string) (*btf.Spec, error) {
	if _, err := os.Stat(btfFolder + module); err != nil {
		return cache.Kernel()
	}
	return cache.Module(module)
}

func hasFunction(cache *btf.Cache, module, name string) bool {
	types, err := typesOf(cache, module)
	var function *btf.Func
	return err == nil && types.TypeByName(name, &function) == nil
}

func readLayout(cache *btf.Cache) (layout, error) {
	if !hasFunction(cache, "ib_uverbs", "ib_uverbs_ioctl") {
		return layout{}, errors.New("no BTF for ib_uverbs: tracing needs that module built with CONFIG_DEBUG_INFO_BTF_MODULES")
	}
	types, err := typesOf(cache, "ib_uverbs")
	if err != nil {
		return layout{}, err
	}
	kernel, err := cache.Kernel()
	if err != nil {
		return layout{}, err
	}
	offset := func(name, field string) int32 {
		for _, spec := range []*btf.Spec{types, kernel} {
			candidates, _ := spec.AnyTypesByName(name) // none is reported below
			for _, candidate := range candidates {
				if s, ok := candidate.(*btf.Struct); ok {
					if i := slices.IndexFunc(s.Members, func(m btf.Member) bool { return m.Name == field }); i >= 0 {
						return int32(s.Members[i].Offset.Bytes())
					}
				}
			}
		}
		err = fmt.Errorf("this kernel's BTF has no %s.%s", name, field)
		return 0
	}
	found := layout{
		cqObject:     offset("ib_cq", "uobject"),
		objectHandle: offset("ib_ucq_object", "uevent") + offset("ib_uevent_object", "uobject") + offset("ib_uobject", "user_handle"),
		filePrivate:  offset("file", "private_data"),
		channelQueue: offset("ib_uverbs_completion_event_file", "ev_queue"),
	}
	return found, err
}
