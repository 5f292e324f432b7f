package transport

import (
	"sync"
	"time"

	"github.com/netverbs/netverbs/cm"
	"github.com/netverbs/netverbs/verbs"
)

// deviceLinger keeps a server from opening its device anew for each client. It
// is short since an open device holds up its own removal.
const deviceLinger = 200 * time.Millisecond

// A hub holds what the process's connections share, for as long as they need it.
// Only dialling, accepting and closing take its lock.
type hub struct {
	mu       sync.Mutex
	users    int // listeners, dials and connections
	channel  *cm.Channel
	adapters map[int]*adapter // by device index
}

var shared hub

// An adapter is an open device and its workers.
type adapter struct {
	device  *verbs.Device
	parking []*worker
	polling []*worker
	conns   int
	expiry  *time.Timer
}

// acquire returns the connection manager, which stays open until release.
func (h *hub) acquire() (*cm.Channel, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.channel == nil {
		channel, err := cm.NewChannel()
		if err != nil {
			return nil, err
		}
		h.channel = channel
	}
	h.users++
	return h.channel, nil
}

func (h *hub) release() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.releaseLocked()
}

// Errors of closing have nobody to go to here, and leave nothing open.
func (h *hub) releaseLocked() {
	if h.users--; h.users > 0 {
		return
	}
	for _, a := range h.adapters {
		h.closeAdapter(a)
	}
	if h.channel != nil {
		_ = h.channel.Close()
		h.channel = nil
	}
}

// join gives a new connection its worker, which lasts until leave.
func (h *hub) join(info verbs.DeviceInfo, options *Options) (*worker, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	a := h.adapters[info.Index]
	if a == nil {
		device, err := info.Open()
		if err != nil {
			return nil, err
		}
		if h.adapters == nil {
			h.adapters = make(map[int]*adapter)
		}
		a = &adapter{device: device}
		h.adapters[info.Index] = a
	}
	h.users++
	a.conns++
	w, err := a.pickWorker(options)
	if err != nil {
		h.leaveLocked(a)
		return nil, err
	}
	w.load++
	return w, nil
}

func (h *hub) leave(w *worker) {
	h.mu.Lock()
	defer h.mu.Unlock()
	w.load--
	h.leaveLocked(w.adapter)
}

func (h *hub) leaveLocked(a *adapter) {
	if a.conns--; a.conns == 0 && h.users > 1 {
		if a.expiry == nil {
			a.expiry = time.AfterFunc(deviceLinger, func() { h.expire(a) })
		} else {
			a.expiry.Reset(deviceLinger)
		}
	}
	h.releaseLocked()
}

func (h *hub) expire(a *adapter) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if a.conns == 0 && h.adapters[a.device.Info().Index] == a {
		h.closeAdapter(a)
	}
}

func (h *hub) closeAdapter(a *adapter) {
	delete(h.adapters, a.device.Info().Index)
	if a.expiry != nil {
		a.expiry.Stop()
	}
	_ = a.device.Close() // and so the workers' channels, which ends their goroutines
}

// pickWorker returns the least loaded, and makes another only if none is empty.
func (a *adapter) pickWorker(options *Options) (*worker, error) {
	workers := &a.parking
	if options.Mode == verbs.PollOnly {
		workers = &a.polling
	}
	var best *worker
	for _, w := range (*workers)[:min(len(*workers), options.Workers)] {
		if best == nil || w.load < best.load {
			best = w
		}
	}
	if best != nil && (best.load == 0 || len(*workers) >= options.Workers) {
		return best, nil
	}
	w, err := newWorker(a, len(*workers), options.Mode)
	if err == nil {
		*workers = append(*workers, w)
	}
	return w, err
}
