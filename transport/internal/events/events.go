// Package events counts and logs what rarely happens to connections: refusals, fallbacks,
// resets, timeouts and limits, and the making and losing of links.
package events

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"github.com/netverbs/netverbs/internal/sys"
	"github.com/netverbs/netverbs/transport/internal/neterr"
	"github.com/netverbs/netverbs/transport/internal/wire"
	"github.com/netverbs/netverbs/verbs"
)

// A Kind is a sort of event that is counted.
type Kind uint8

const (
	Refusal Kind = iota
	Fallback
	Reset
	Timeout
	kinds
)

// A Reason says why, in one of the words of docs/troubleshooting.md.
type Reason string

// The reasons of a Timeout. The others come from errors.
const (
	Dial      Reason = "dial"
	Handshake Reason = "handshake"
	Path      Reason = "path"
	Silence   Reason = "silence"
	Close     Reason = "close"
)

// ErrLimit is matched by the refusal of a peer that has too much already.
var ErrLimit = errors.New("a limit is reached")

// ErrPeerUsedTCP is exported by package transport.
var ErrPeerUsedTCP = errors.New("the peer dialled TCP")

// reasons are tried in order.
var reasons = []struct {
	match  error
	reason Reason
}{
	{wire.ErrVersion, "version"}, {wire.ErrProtocol, "protocol"}, {ErrPeerUsedTCP, "peer_used_tcp"},
	{verbs.ErrDeviceRemoved, "device_removed"}, {verbs.ErrNoDevice, "no_device"}, {errors.ErrUnsupported, "no_device"},
	{ErrLimit, "limit"}, {sys.ErrMappings, "mappings"}, {syscall.ENOMEM, "memory"}, {wire.ErrPortInUse, "port_in_use"},
	{syscall.ETIMEDOUT, "timeout"}, {context.DeadlineExceeded, "timeout"}, {neterr.ErrNoPath, "no_path"},
	{syscall.ECONNREFUSED, "refused"}, {syscall.ECONNRESET, "peer"},
}

func reasonOf(err error) Reason {
	for _, r := range reasons {
		if errors.Is(err, r.match) {
			return r.reason
		}
	}
	return "other"
}

// Peers can cause events, so a Journal logs at most mostRecords a second, and holds as many for a slow logger.
const mostRecords = 256

// A Journal has the counts of a stack, and the records that its loggers are yet to get. The zero Journal is empty.
type Journal struct {
	mu     sync.Mutex // nothing is taken under it
	counts [kinds]map[Reason]int64

	records   []record
	isWriting bool
	second    time.Time // when the present one began
	inSecond  int
	dropped   int // since the last record
}

type record struct {
	slog.Record
	logger *slog.Logger
}

// Counts returns those of one kind. It has only the reasons that have occurred.
func (j *Journal) Counts(kind Kind) map[Reason]int64 {
	j.mu.Lock()
	defer j.mu.Unlock()
	return maps.Clone(j.counts[kind])
}

// Total adds up Counts.
func (j *Journal) Total(kind Kind) (total int64) {
	for _, count := range j.Counts(kind) {
		total += count
	}
	return total
}

func (j *Journal) count(kind Kind, reason Reason) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.counts[kind] == nil {
		j.counts[kind] = make(map[Reason]int64)
	}
	j.counts[kind][reason]++
}

func (j *Journal) add(r record) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if r.Time.Sub(j.second) >= time.Second {
		j.second, j.inSecond = r.Time, 0
	}
	if j.inSecond++; j.inSecond > mostRecords || len(j.records) >= mostRecords {
		j.dropped++
		return
	}
	if j.dropped > 0 {
		r.AddAttrs(slog.Int("dropped_before", j.dropped))
	}
	if j.records, j.dropped = append(j.records, r), 0; !j.isWriting {
		j.isWriting = true
		go j.write()
	}
}

// write is the only place where a user's logger runs.
func (j *Journal) write() {
	ctx := context.Background()
	for records := j.take(); len(records) > 0; records = j.take() {
		for _, r := range records {
			if r.logger.Enabled(ctx, r.Level) {
				_ = r.logger.Handler().Handle(ctx, r.Record) // as slog.Logger does
			}
		}
	}
}

func (j *Journal) take() (records []record) {
	j.mu.Lock()
	defer j.mu.Unlock()
	records, j.records, j.isWriting = j.records, nil, len(j.records) > 0
	return records
}

// A Log is where a dialler or a listener reports. Its methods never wait, and may be called under any lock.
type Log struct {
	Journal *Journal
	Logger  *slog.Logger // may be nil
}

// An event is what a record says. What is zero is left out.
type event struct {
	message string
	peer    netip.AddrPort
	device  string
	err     error
}

func (l Log) report(level slog.Level, e event) {
	if l.Logger == nil {
		return
	}
	r := slog.NewRecord(time.Now(), level, e.message, 0)
	if e.peer.Port() != 0 {
		r.AddAttrs(slog.String("peer", e.peer.String()))
	} else if e.peer.Addr().IsValid() {
		r.AddAttrs(slog.String("peer", e.peer.Addr().String()))
	}
	if e.device != "" {
		r.AddAttrs(slog.String("device", e.device))
	}
	if e.err != nil {
		r.AddAttrs(slog.String("reason", string(reasonOf(e.err))), slog.Any("error", e.err))
	}
	l.Journal.add(record{r, l.Logger})
}

// Refused reports a request that a listener has rejected, or that has failed in its handshake.
func (l Log) Refused(peer netip.AddrPort, err error) {
	l.Journal.count(Refusal, reasonOf(err))
	l.report(slog.LevelWarn, event{message: "rdma: refused a connection", peer: peer, err: err})
}

// FellBack reports a connection that uses TCP.
func (l Log) FellBack(peer netip.AddrPort, err error) {
	l.Journal.count(Fallback, reasonOf(err))
	l.report(slog.LevelWarn, event{message: "rdma: fell back to TCP", peer: peer, err: err})
}

// TimedOut counts one of the reasons that have a name here.
func (l Log) TimedOut(reason Reason) { l.Journal.count(Timeout, reason) }

// LinkMade reports a link that has started.
func (l Log) LinkMade(peer netip.AddrPort, device string) {
	l.report(slog.LevelInfo, event{message: "rdma: made a link", peer: peer, device: device})
}

// LinkLost reports one that has ended under its connections.
func (l Log) LinkLost(peer netip.AddrPort, device string, err error) {
	l.report(slog.LevelWarn, event{message: "rdma: lost a link", peer: peer, device: device, err: err})
}

// Limited reports that something is held back or refused, and no call at this end says so.
func (l Log) Limited(peer netip.AddrPort, err error) {
	l.report(slog.LevelWarn, event{message: "rdma: reached a limit", peer: peer, err: err})
}
