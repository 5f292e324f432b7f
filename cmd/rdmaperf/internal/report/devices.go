package report

import (
	"fmt"
	"io"

	"github.com/netverbs/netverbs/cmd/rdmaperf/internal/host"
)

// Device describes a device and its ports.
func Device(w io.Writer, d host.Device) {
	list(w, label(d.Name), "driver "+d.Driver, "GUID "+d.GUID, when(d.Firmware != "", "firmware %s", d.Firmware), d.Node)
	Wrapped(w, "  support    ", when(!d.Supported, "none: ")+d.Support)
	if d.Error != "" {
		Wrapped(w, "  error      ", d.Error)
	}
	for _, p := range d.Ports {
		list(w, fmt.Sprintf("  port %-6d", p.Number), p.State, p.LinkLayer, fmt.Sprintf("MTU %d of %d", p.MTU, p.MaxMTU),
			when(p.Gbps > 0, "%g Gb/s", p.Gbps), when(p.LID > 0, "LID %d", p.LID))
		for _, iface := range p.Interfaces {
			items := []string{iface.Name, when(iface.Up, "up") + when(!iface.Up, "down"), fmt.Sprintf("MTU %d", iface.MTU)}
			for _, addr := range iface.Addresses {
				items = append(items, addr.String())
			}
			list(w, "  interface  ", items...)
		}
		for _, gid := range p.GIDs {
			list(w, fmt.Sprintf("  GID %-7d", gid.Index), gid.GID.String(), gid.Type, gid.Interface)
		}
	}
}
