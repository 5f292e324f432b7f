package doctor

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/netverbs/netverbs/cmd/rdmaperf/internal/check"
	"github.com/netverbs/netverbs/cmd/rdmaperf/internal/host"
	"github.com/netverbs/netverbs/verbs"
)

// These are the faults that Soft-RoCE cannot show. The command's tests cause the rest.

func device(change func(*host.Device, *host.Port)) host.Device {
	d := host.Device{Name: "card0", Driver: "card", Supported: true, Support: "not yet run", Node: "/dev/infiniband/uverbs9", Ports: []host.Port{{
		Number: 1, Active: true, LinkLayer: verbs.InfiniBand.String(), MTU: 4096,
		Interfaces: []host.Interface{{Name: "ib9", MTU: 2044, Addresses: []netip.Addr{netip.MustParseAddr("192.0.2.9")}}},
	}}}
	change(&d, &d.Ports[0])
	return d
}

func faults(findings []check.Finding) (text string) {
	for _, f := range findings {
		if f.Status != check.OK {
			text += fmt.Sprintln(f.Status, f.Name, f.Detail, strings.ReplaceAll(strings.Join(f.Fix, "; "), "sudo ", ""))
		}
	}
	return text
}

func TestFaultsOfCards(t *testing.T) {
	healthy := device(func(*host.Device, *host.Port) {})
	findings := checkDevices([]host.Device{healthy}, true)
	assert.Empty(t, faults(findings))
	assert.True(t, slices.ContainsFunc(findings, func(f check.Finding) bool { return strings.Contains(f.Detail, healthy.Support) }))

	for want, change := range map[string]func(*host.Device, *host.Port){
		"driver .*no provider modprobe rdma_rxe": func(d *host.Device, _ *host.Port) { d.Supported, d.Support, d.Ports = false, "no provider", nil },
		"link .*subnet manager.* opensm":         func(_ *host.Device, p *host.Port) { p.Active, p.State = false, verbs.PortInit.String() },
		"address .*IPoIB.* modprobe ib_ipoib":    func(_ *host.Device, p *host.Port) { p.Interfaces = nil },
	} {
		broken := device(change)
		assert.Regexp(t, "^fail "+want, faults(checkDevices([]host.Device{broken}, true)))
		assert.Regexp(t, "^warn "+want, faults(checkDevices([]host.Device{broken, healthy}, true)))
	}
}

func TestNodeBarredByContainer(t *testing.T) {
	assert.Contains(t, faults([]check.Finding{checkNode("/dev/infiniband/uverbs9", "", syscall.EPERM)}), "--device /dev/infiniband")
}
