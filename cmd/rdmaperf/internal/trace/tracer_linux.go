package trace

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/link"
)

// A Tracer counts what one process does. Nothing of it outlasts this process,
// however that ends.
type Tracer struct {
	// Name is the traced process's command name.
	Name string
	// CM is false if the connection manager's module is absent, and so not traced.
	CM bool
	// Exited is closed once the traced process has exited.
	Exited chan struct{}

	began   time.Time
	tallies *ebpf.Map
	held    []io.Closer
}

// Attach starts to trace a process.
func Attach(pid int) (*Tracer, error) {
	t := &Tracer{Exited: make(chan struct{})}
	err := t.attach(pid)
	if err == nil {
		return t, nil
	}
	// The verifier's refusals are EACCES too, and no privilege mends them.
	if refusal, ok := errors.AsType[*ebpf.VerifierError](err); errors.Is(err, os.ErrPermission) && (!ok || len(refusal.Log) == 0) {
		err = errors.New("tracing needs root (CAP_SYS_ADMIN), and a kernel not locked down for confidentiality: run it with sudo")
	}
	return nil, errors.Join(err, t.Close())
}

func (t *Tracer) attach(pid int) error {
	pidfd, err := watchExit(pid)
	if err != nil {
		return err
	}
	t.held = append(t.held, pidfd)
	if err := checkBTF(); err != nil {
		return err
	}
	var a assembler
	if a.process, err = findProcess(pid); err != nil {
		return err
	}
	if err := t.makeMaps(&a); err != nil {
		return err
	}
	cache := btf.NewCache()
	if a.layout, err = readLayout(cache); err != nil {
		return err
	}
	t.Name, t.CM, t.tallies = a.process.name, hasFunction(cache, "rdma_ucm", "ucma_write"), a.tallies
	if err := t.load(a.probes(t.CM), cache); err != nil {
		return err
	}
	t.began = time.Now()
	go func() {
		awaitExit(pidfd)
		close(t.Exited)
	}()
	return nil
}

func (t *Tracer) makeMaps(a *assembler) (err error) {
	for to, spec := range map[**ebpf.Map]*ebpf.MapSpec{
		&a.tallies: {Type: ebpf.Hash, KeySize: uint32(binary.Size(key{})), ValueSize: uint32(binary.Size(tally{})), MaxEntries: 1 << 15},
		&a.starts:  {Type: ebpf.Hash, KeySize: 8, ValueSize: 8, MaxEntries: 1 << 14},
		// Other processes' stamps are never taken out, so the oldest must give way.
		&a.raised: {Type: ebpf.LRUHash, KeySize: 16, ValueSize: 8, MaxEntries: 1 << 15},
	} {
		spec.Name = "rdmaperf"
		if *to, err = ebpf.NewMap(spec); err != nil {
			return err
		}
		t.held = append(t.held, *to)
	}
	return nil
}

// load verifies every program before it attaches any, so that they start together.
func (t *Tracer) load(probes []probe, cache *btf.Cache) error {
	spec := &ebpf.CollectionSpec{Programs: map[string]*ebpf.ProgramSpec{}}
	for _, p := range probes {
		spec.Programs[p.String()] = &ebpf.ProgramSpec{
			Name: "rdmaperf", Type: ebpf.Tracing, AttachType: p.when, AttachTo: p.function, Instructions: p.code,
			License: "Dual MIT/GPL", // the kernel runs only GPL-compatible tracing programs
		}
	}
	programs, err := ebpf.NewCollectionWithOptions(spec, ebpf.CollectionOptions{Cache: cache})
	if err != nil {
		return err
	}
	defer programs.Close() // each link holds its program
	for _, p := range probes {
		attached, err := link.AttachTracing(link.TracingOptions{Program: programs.Programs[p.String()], AttachType: p.when})
		if err != nil {
			return fmt.Errorf("attach to %v: %w", p, err)
		}
		t.held = append(t.held, attached)
	}
	return nil
}

// Snapshot reads the counters.
func (t *Tracer) Snapshot() (Snapshot, error) {
	s := Snapshot{at: time.Since(t.began), tallies: map[key]tally{}}
	var k key
	var v tally
	entries := t.tallies.Iterate()
	for entries.Next(&k, &v) {
		s.tallies[k] = v
	}
	return s, entries.Err()
}

// Close detaches from the process.
func (t *Tracer) Close() (err error) {
	for _, closer := range slices.Backward(t.held) {
		err = errors.Join(err, closer.Close())
	}
	t.held = nil
	return err
}
