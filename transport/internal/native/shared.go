package native

import (
	"maps"
	"net"
	"slices"
	"time"

	"github.com/netverbs/netverbs/transport/internal/events"
	"github.com/netverbs/netverbs/transport/internal/link"
	"github.com/netverbs/netverbs/transport/internal/progress"
	"github.com/netverbs/netverbs/transport/internal/setup"
	"github.com/netverbs/netverbs/transport/internal/stack"
	"github.com/netverbs/netverbs/transport/internal/timer"
	"github.com/netverbs/netverbs/transport/internal/wire"
	"github.com/netverbs/netverbs/transport/internal/wire/mux"
	"github.com/netverbs/netverbs/verbs"
)

const (
	// How long a link lasts with no connection. The listener's time only guards against a
	// dialler that does not end it. A retired link takes no more, and waits only for its last frames.
	diallerLinger  = time.Second
	listenerLinger = 3 * time.Second
	retiredLinger  = 100 * time.Millisecond

	// yieldAfter is how long a stream keeps spare credit without writing.
	yieldAfter = time.Second
)

// A SharedLink is the engine of a link whose rings carry many connections, in frames.
// The link's lock covers it.
type SharedLink struct {
	// Every message uses these, so they are kept together in the cache.
	link       *link.Link
	rings      *ringIO
	lastWriter uint64 // a stream's serial
	hasPending bool   // streams that the listener has yet to answer
	lazyWaits  bool
	willYield  bool
	mux        mux.Mux

	stack       *stack.Stack
	addrs       setup.Addrs
	nonce       uint64
	peer        wire.Greeting
	servedLanes stack.Share

	accepting *accepting // at the listener
	dialling  *dialling  // at the dialler

	isRetired bool
	end       events.End // of the link
	linger    time.Duration
	idle      timer.Lazy
	isSpare   bool // it has had streams and has none now, which the Budget knows

	lazySince uint32 // a tick
	yield     timer.Lazy

	periods map[time.Duration]int // of the streams' keepalives
	period  time.Duration         // the link's

	count stack.Count // of the streams that have ended, but for Open and Opened
}

func startShared(e *end, session link.Session) *SharedLink {
	p := e.protocol
	l := &SharedLink{
		link: e.Link(), rings: e.rings, stack: p.Link.Stack, addrs: e.addrs, nonce: e.nonce, peer: e.peer,
		servedLanes: p.Link.Stack.Limits.ServedLanesOf(e.addrs.Hosts().Remote), periods: make(map[time.Duration]int), period: -1,
	}
	windows := e.windows()
	config := mux.Config{
		Ring: &e.rings.stream, Table: e.rings.agree(windows, e.peer, true), TableOffset: windows.Min - wire.TableSize,
		MaxWindow: windows.Max, Budget: &l.stack.Limits.Credit, HasTickets: e.addrs.AreOfTCP(),
	}
	if p.IsListener {
		l.accepting = &accepting{protocol: p, streams: l.stack.Limits.StreamsOf(e.addrs.Hosts().Remote)}
		config.Incoming = l.incomingLocked
	} else {
		l.dialling = new(dialling)
	}
	l.mux.Init(config)
	e.rings.frames = &l.mux
	l.stack.Counters.Add(l)

	l.link.Lock()
	defer l.link.Unlock()
	l.link.StartLocked(l, session, e.addrs.Hosts(), e.addrs.Remote)
	if !p.IsListener {
		l.setLingerLocked(diallerLinger)
	}
	return l
}

// CompleteLocked implements link.Engine.
func (l *SharedLink) CompleteLocked(completions []verbs.Completion) error {
	return l.rings.completeLocked(completions)
}

// FlushLocked implements link.Engine.
func (l *SharedLink) FlushLocked() (need progress.Need, err error) {
	if l.hasPending {
		l.answerLocked()
	}
	if !l.willYield && l.mux.HasSpareCredit() {
		l.willYield = true
		timer.Set(&l.yield, yieldAfter, (*SharedLink).yieldIdle, l)
	}
	if l.mux.IsQuiet() {
		if l.lazyWaits = false; l.rings.stream.IsQuiet() {
			return 0, nil
		}
		return l.rings.flushLocked()
	}
	need = l.evictLocked() | l.writeLazyLocked()
	for window := 0; window != l.rings.stream.SendWindow(); {
		window = l.rings.stream.SendWindow()
		l.mux.Advance()
		if _, err = l.rings.flushLocked(); err != nil {
			return 0, err
		}
	}
	if err = l.rings.flushTableLocked(); err != nil {
		return 0, err
	}
	if l.mux.Backlog() {
		need |= progress.NeedCompletion
	}
	return need, nil
}

// evictLocked moves unread bytes out of the peer's way. It gives a reader that is alone
// in the ring two ticks to come back, which saves a copy.
func (l *SharedLink) evictLocked() progress.Need {
	for {
		in, delaysOthers := l.mux.InTheWay()
		if in == nil {
			return 0
		}
		switch s := in.Handler.(*stream); {
		case s.port == nil: // its dial is about to reset it
		case s.conn.Sock.InReadLocked():
			return 0
		case !delaysOthers && !s.conn.Sock.ReaderIsAwayLocked():
			return progress.NeedTick
		}
		l.mux.Evict()
	}
}

// writeLazyLocked lets lazy frames wait for others until the next tick.
func (l *SharedLink) writeLazyLocked() progress.Need {
	switch {
	case !l.mux.HasLazy():
	case !l.lazyWaits:
		l.lazyWaits, l.lazySince = true, l.link.Ticks()
		return progress.NeedTick
	case l.lazySince == l.link.Ticks():
		return progress.NeedTick
	default:
		l.mux.WriteLazy()
	}
	l.lazyWaits = false
	return 0
}

func (l *SharedLink) yieldIdle() {
	l.link.Lock()
	defer l.link.ArmAndUnlock()
	l.willYield = false
	l.mux.YieldIdle()
}

// SendsLocked implements link.Engine.
func (l *SharedLink) SendsLocked() progress.Sends { return l.rings.sendsLocked() }

// ProbeLocked implements link.Engine.
func (l *SharedLink) ProbeLocked() { l.rings.stream.Probe() }

// TailLocked implements link.Engine.
func (l *SharedLink) TailLocked() (uint64, bool) { return l.rings.stream.Tail() }

// SilentLocked implements link.Engine.
func (l *SharedLink) SilentLocked() {
	for s := range l.establishedLocked {
		s.Writable()
	}
}

// establishedLocked yields the streams that are connections, and have not ended.
func (l *SharedLink) establishedLocked(yield func(*stream) bool) {
	for handler := range l.mux.Handlers {
		if s := handler.(*stream); s.port != nil && !yield(s) {
			return
		}
	}
}

// changePeriodLocked counts a stream's change of keepalive. The shortest period is the link's.
func (l *SharedLink) changePeriodLocked(from, to time.Duration) {
	if from > 0 {
		if l.periods[from]--; l.periods[from] == 0 {
			delete(l.periods, from)
		}
	}
	if to > 0 {
		l.periods[to]++
	}
	shortest := time.Duration(-1)
	if l.periods[l.period] > 0 && (to <= 0 || to >= l.period) || l.mux.Active() == 0 {
		return
	} else if len(l.periods) > 0 {
		shortest = slices.Min(slices.Collect(maps.Keys(l.periods)))
	}
	if shortest != l.period {
		l.period = shortest
		l.link.SetKeepAliveLocked(shortest)
	}
}

func (l *SharedLink) setLingerLocked(linger time.Duration) {
	l.linger = linger
	l.lingerIfIdleLocked()
}

func (l *SharedLink) lingerIfIdleLocked() {
	if l.mux.Active() == 0 && l.linger > 0 && l.link.RunningLocked() {
		timer.Set(&l.idle, l.linger, (*SharedLink).endIfIdle, l)
	}
}

func (l *SharedLink) setSpareLocked(on bool) {
	if l.isSpare != on && l.link.RunningLocked() {
		l.isSpare = on
		l.stack.Memory.SetReclaimable(l, on)
	}
}

// Reclaim implements mem.Reclaimable.
func (l *SharedLink) Reclaim() { l.endIfIdle() }

func (l *SharedLink) endIfIdle() {
	l.link.Lock()
	defer l.link.ArmAndUnlock()
	l.link.PollLocked()
	if l.link.FlushLocked(); l.mux.Active() == 0 { // the flush answers what has been opened
		l.link.EndLocked(net.ErrClosed)
	}
}

// retireLocked is for a link that is to take no more streams, as when its listener has closed.
func (l *SharedLink) retireLocked() {
	if !l.isRetired {
		l.isRetired = true
		l.setLingerLocked(retiredLinger)
	}
}

// EndLocked implements link.Engine. What has arrived stays readable, since the rings are on the Go heap.
func (l *SharedLink) EndLocked(cause error) {
	l.end = events.EndBy(cause)
	open := l.mux.Active()
	l.idle.Stop()
	l.yield.Stop()
	l.rings.endLocked()
	if l.mux.End(); open > 0 {
		l.link.ReportLoss(cause)
	}
	if l.accepting != nil {
		l.accepting.endLocked()
	}
}

// Free implements link.Engine.
func (l *SharedLink) Free() { l.rings.free() }

// Freed implements link.Engine.
func (l *SharedLink) Freed() {
	l.stack.Memory.SetReclaimable(l, false)
	l.stack.Counters.Remove(l)
	if d := l.dialling; d != nil && d.leavePool != nil { // which is set only while the link runs
		d.leavePool()
	}
}

// Count implements stack.Counted.
func (l *SharedLink) Count() stack.Count {
	l.link.Lock()
	defer l.link.Unlock()
	count := l.count
	count.Shared = count.Open
	count.Stats.Add(l.rings.statsLocked())
	for s := range l.establishedLocked {
		count.Stats.Add(s.conn.callStatsLocked())
	}
	return count
}

// StartDrains implements stack.Counted.
func (l *SharedLink) StartDrains(waits []stack.Wait) []stack.Wait {
	l.link.Lock()
	defer l.link.ArmAndUnlock()
	for s := range l.establishedLocked {
		waits = s.conn.Sock.StartDrainLocked(waits)
	}
	return waits
}

// FinalCount implements stack.Counted.
func (l *SharedLink) FinalCount() stack.Count { return l.Count() }
