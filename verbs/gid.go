package verbs

import (
	"net"
	"net/netip"

	"github.com/netverbs/netverbs/internal/abi"
)

// A GID is a port's global address (ibv_gid). On RoCE it is an IP address.
type GID [16]byte

// GIDOf returns the RoCE GID of an IP address.
func GIDOf(addr netip.Addr) GID { return addr.As16() }

// Addr returns the GID as an IP address.
func (g GID) Addr() netip.Addr { return netip.AddrFrom16(g).Unmap() }

// String writes the GID as an IP address.
func (g GID) String() string { return g.Addr().String() }

// A GIDType says which packet format a GID stands for.
type GIDType uint8

// RoCE v2 is carried in UDP and can be routed; v1 cannot.
const (
	GIDInfiniBand GIDType = abi.IB_UVERBS_GID_TYPE_IB
	GIDRoCEv1     GIDType = abi.IB_UVERBS_GID_TYPE_ROCE_V1
	GIDRoCEv2     GIDType = abi.IB_UVERBS_GID_TYPE_ROCE_V2
)

// String returns the format's name.
func (t GIDType) String() string {
	return nameOf([]string{"InfiniBand", "RoCE v1", "RoCE v2"}, "GID type", t)
}

// A GIDEntry is a row of a device's GID table (ibv_gid_entry).
type GIDEntry struct {
	GID   GID
	Type  GIDType
	Port  int
	Index int // within the port's table, as Path.SourceGIDIndex wants it

	// The network interface of a RoCE entry. Both are zero on InfiniBand.
	Interface      string
	InterfaceIndex int
}

// GIDs returns the entries in use, of all ports (ibv_query_gid_table).
func (d *Device) GIDs() ([]GIDEntry, error) {
	entries, err := d.gids()
	if err != nil {
		return nil, opError("query GIDs", err)
	}
	interfaces, _ := net.Interfaces() // without them, only the names are missing
	for i := range entries {
		for _, iface := range interfaces {
			if iface.Index == entries[i].InterfaceIndex {
				entries[i].Interface = iface.Name
			}
		}
	}
	return entries, nil
}

func (d *Device) gids() ([]GIDEntry, error) {
	var table []abi.GIDEntry
	err := using(func() (err error) { table, err = d.file.QueryGIDTable(); return err }, &d.res)
	entries := make([]GIDEntry, len(table))
	for i := range table {
		e := &table[i]
		entries[i] = GIDEntry{
			GID: GID(abi.Bytes(&e.GID)), Type: GIDType(e.GIDType), Port: int(e.PortNum),
			Index: int(e.GIDIndex), InterfaceIndex: int(e.NetdevIfindex),
		}
	}
	return entries, err
}
