package onesided

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/netverbs/netverbs/internal/explain"
	"github.com/netverbs/netverbs/transport/internal/mem"
	"github.com/netverbs/netverbs/verbs"
)

// A Domain is memory that many connections share. It has a protection domain on each device
// that a member is on. Only regions, and the lanes that reach them, are in those.
type Domain struct {
	MaxPinned int64        // zero is no limit
	Order     verbs.Access // zero or verbs.AccessRelaxedOrdering

	makeMu sync.Mutex // held while a home is made

	// mu is never held across a kernel command or a wait.
	mu       sync.Mutex
	isClosed bool
	homes    map[*verbs.Device]*home
	regions  map[*SharedRegion]struct{}
}

// A home is a Domain's place on one device.
type home struct {
	domain        *Domain
	pd            *verbs.PD
	account       *mem.Account
	releaseDevice func()

	// Under the Domain's lock. The users are the members, calls that pin, and the Domain
	// itself while the home is in its map.
	users   int
	members map[*Conn]struct{}
}

// Join makes the connection a member of d, for the rest of its life.
func (c *Conn) Join(d *Domain) error {
	if err := c.enter(); err != nil {
		return err
	}
	defer c.busy.Done()
	c.makeMu.Lock()
	defer c.makeMu.Unlock()
	switch h := c.home.Load(); {
	case h == nil:
		h, err := d.admit(c)
		c.home.Store(h)
		return err
	case h.domain != d:
		return explain.Invalid("the connection has joined another Domain")
	}
	return nil
}

func (d *Domain) admit(c *Conn) (*home, error) {
	if h, err := d.addMember(c, nil); h != nil || err != nil {
		return h, err
	}
	d.makeMu.Lock()
	defer d.makeMu.Unlock()
	if h, err := d.addMember(c, nil); h != nil || err != nil {
		return h, err
	}
	l := c.config.Link
	pd, err := l.PD.Device().NewPD()
	if err != nil {
		return nil, err
	}
	made := &home{
		domain: d, pd: pd, account: l.Stack().Memory.NewAccount(cmp.Or(d.MaxPinned, mem.Unlimited)), releaseDevice: l.HoldDevice(),
		users: 1, members: make(map[*Conn]struct{}),
	}
	h, err := d.addMember(c, made)
	if err != nil {
		made.release()
	}
	return h, err
}

// addMember adds c to the home on its device, or else to made, unless that is nil.
func (d *Domain) addMember(c *Conn, made *home) (*home, error) {
	device := c.config.Link.PD.Device()
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.isClosed {
		return nil, errDomainClosed
	}
	if made != nil {
		if d.homes == nil {
			d.homes = make(map[*verbs.Device]*home)
		}
		d.homes[device] = made
	}
	h := d.homes[device]
	if h != nil {
		h.users++
		h.members[c] = struct{}{}
	}
	return h, nil
}

// leave is for a member that has no lanes any more. A home outlasts its members, so that its
// regions stay pinned, unless its device is being removed, which an open one can hold up.
func (h *home) leave(c *Conn) {
	h.domain.mu.Lock()
	delete(h.members, c)
	h.domain.mu.Unlock()
	if errors.Is(c.endedBy, verbs.ErrDeviceRemoved) {
		h.retire()
	}
	h.release()
}

// retire is for one of the users of a home whose device has gone. It ends the Domain's own use.
func (h *home) retire() {
	d, device := h.domain, h.pd.Device()
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.homes[device] == h {
		delete(d.homes, device)
		h.users--
	}
}

// release frees the home after its last user.
func (h *home) release() {
	d := h.domain
	d.mu.Lock()
	if h.users--; h.users > 0 {
		d.mu.Unlock()
		return
	}
	regions := slices.Collect(maps.Keys(d.regions))
	d.mu.Unlock()
	for _, r := range regions {
		r.unpin(h)
	}
	_ = h.pd.Close() // what a failure leaves goes when the device is closed
	h.releaseDevice()
}

// withdraw returns once no member's device uses p for a transfer.
func (h *home) withdraw(p *pinning) {
	h.domain.mu.Lock()
	members := slices.Collect(maps.Keys(h.members))
	h.domain.mu.Unlock()
	var withdrawals sync.WaitGroup
	for _, c := range members {
		if c.requester.Load() != nil {
			withdrawals.Go(func() { c.withdraw(p) }) // so that silent peers do not add up
		}
	}
	withdrawals.Wait()
}

// add lists a new region. It returns the present homes, each of which the caller must release.
func (d *Domain) add(r *SharedRegion) ([]*home, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.isClosed {
		return nil, errDomainClosed
	}
	if d.regions == nil {
		d.regions = make(map[*SharedRegion]struct{})
	}
	d.regions[r] = struct{}{}
	for _, h := range d.homes {
		h.users++
	}
	return slices.Collect(maps.Values(d.homes)), nil
}

func (d *Domain) remove(r *SharedRegion) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.regions, r)
}

// Close closes the regions. The members' lanes stay, so that a peer is refused and need not time out.
func (d *Domain) Close() (err error) {
	d.mu.Lock()
	homes, regions := d.homes, slices.Collect(maps.Keys(d.regions))
	d.isClosed, d.homes = true, nil
	d.mu.Unlock()
	for _, r := range regions {
		err = errors.Join(err, r.Close())
	}
	for _, h := range homes {
		h.release()
	}
	return err
}
