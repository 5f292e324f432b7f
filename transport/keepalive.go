package transport

import (
	"math/rand/v2"
	"time"
)

// probeTimeout is about what the device takes to run out of retries. Soft-RoCE
// can take longer, so the timer is ours.
const probeTimeout = 8 * time.Second

// keepalive probes a connection that has had no completion for a whole period.
type keepalive struct {
	timer   *time.Timer
	heard   bool      // since the timer was set
	giveUp  time.Time // while a probe is unanswered
	nProbes int64
}

func (c *conn) setKeepalive(period time.Duration) {
	c.options.KeepAlive, c.keepalive.giveUp = period, time.Time{}
	c.scheduleKeepalive()
}

func (c *conn) scheduleKeepalive() {
	k, period := &c.keepalive, c.options.KeepAlive
	if period < 0 || !c.running {
		stopTimer(k.timer)
		return
	}
	wait := staggered(period)
	if !k.giveUp.IsZero() {
		wait = min(wait, time.Until(k.giveUp))
	}
	if k.timer == nil {
		k.timer = time.AfterFunc(wait, c.checkAlive)
	} else {
		k.timer.Reset(wait)
	}
}

// staggered makes connections that were made together drift apart.
func staggered(period time.Duration) time.Duration { return period - rand.N(period/4) }

func (c *conn) checkAlive() {
	c.mu.Lock()
	defer c.nudge()
	c.collect()
	switch k := &c.keepalive; {
	case c.options.KeepAlive < 0:
	case k.heard:
		k.heard, k.giveUp = false, time.Time{}
	case k.giveUp.IsZero():
		c.stream.Probe()
		k.giveUp = time.Now().Add(probeTimeout)
		k.nProbes++
	case time.Until(k.giveUp) <= 0:
		c.end(errSilent)
	}
	c.scheduleKeepalive()
}
