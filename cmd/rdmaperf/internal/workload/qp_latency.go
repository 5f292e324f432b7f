package workload

import "time"

func (l *qpLane) fetch() error {
	if err := l.sender.post(1, true); err != nil {
		return err
	}
	return l.collect(l.sendCQ, l.completions[:1])
}

// ping sends one message, and only then replaces the receive that was used,
// which takes that off the round trip.
func (l *qpLane) ping() error {
	s := &l.sender
	for s.posted-s.completed >= int64(l.spec.Depth) {
		if err := l.collect(l.sendCQ, l.completions[:]); err != nil {
			return err
		}
	}
	if l.markOut != nil {
		*l.markOut = markOf(s.posted)
	} else if l.spec.RecvDepth == 1 {
		if err := l.receiver.refill(); err != nil {
			return err
		}
	}
	if err := s.post(1, false); err != nil {
		return err
	}
	return l.receiver.refill()
}

func (l *qpLane) awaitPing() error {
	if l.markIn != nil {
		return l.watch()
	}
	for before := l.receiver.received; l.receiver.received == before; {
		if err := l.collect(l.recvCQ, l.completions[:]); err != nil {
			return err
		}
	}
	return nil
}

func markOf(sequence int64) byte { return byte(sequence%255 + 1) }

// peek reads memory that the device writes. Inlined, the read could be hoisted.
//
//go:noinline
func peek(b *byte) byte { return *b }

// watch spins on the next mark, as ib_write_lat does. Like verbs.PollOnly it
// sleeps between looks once the spin has run out.
func (l *qpLane) watch() error {
	const looksPerPoll, nap = 256, 100 * time.Microsecond
	mark := markOf(l.marksSeen)
	l.marksSeen++
	var began time.Time
	for {
		for range looksPerPoll {
			if peek(l.markIn) == mark {
				return nil
			}
		}
		// Polling shows a failed WRITE, and a closed device.
		n, err := l.sendCQ.Poll(l.completions[:])
		if err == nil {
			err = l.account(l.completions[:n])
		}
		switch {
		case err != nil:
			return err
		case began.IsZero():
			began = time.Now()
		case time.Since(began) > l.spec.Spin:
			time.Sleep(nap)
		}
	}
}
