package verbs

import (
	"fmt"
	"slices"

	"github.com/netverbs/netverbs/internal/explain"
	"github.com/netverbs/netverbs/internal/sys"
)

// DeviceInfo is what is known of a device without opening it (ibv_device).
type DeviceInfo struct {
	Name     string // such as mlx5_0
	Index    int    // the kernel's; a device that is added again gets a new one
	GUID     GUID
	Firmware string
	Ports    int    // numbered from 1
	Driver   string // such as mlx5
	Node     string // its path under /dev, or empty if it has none

	// Supported says whether this package can drive the device. Support says in
	// words how far that is proven, or why not.
	Supported bool
	Support   string

	kernel sys.Device
}

// A GUID is a device's 64-bit hardware identifier.
type GUID uint64

// String returns four groups of hex digits, as the rdma command prints them.
func (g GUID) String() string {
	return fmt.Sprintf("%04x:%04x:%04x:%04x", uint16(g>>48), uint16(g>>32), uint16(g>>16), uint16(g))
}

// Devices lists the machine's RDMA devices, supported or not
// (ibv_get_device_list). Having none is not an error.
func Devices() ([]DeviceInfo, error) {
	devices, err := sys.Current().Devices()
	if err != nil {
		return nil, opError("list devices", err)
	}
	list := make([]DeviceInfo, len(devices))
	for i, device := range devices {
		driver := driverFor(device)
		list[i] = DeviceInfo{
			Name: device.Name, Index: int(device.Index), GUID: GUID(device.GUID), Firmware: device.Firmware,
			Ports: device.Ports, Driver: driverName(device.DriverID),
			Supported: driver.open != nil, Support: driver.status, kernel: device,
		}
		if device.Node != "" {
			list[i].Node = device.Path()
		}
	}
	return list, nil
}

// Open opens the named device, or for "" the first supported one. Its errors are
// those of [DeviceInfo.Open].
func Open(name string) (*Device, error) {
	devices, err := Devices()
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(devices, func(d DeviceInfo) bool { return d.Name == name || name == "" && d.Supported })
	switch {
	case i >= 0:
		return devices[i].Open()
	case name != "":
		return nil, opError("open", fmt.Errorf("%w named %q; %s", ErrNoDevice, name, explain.AddDevice))
	case len(devices) > 0:
		return devices[0].Open() // says why it is not supported
	}
	return nil, opError("open", fmt.Errorf("%w; %s", ErrNoDevice, explain.AddDevice))
}
