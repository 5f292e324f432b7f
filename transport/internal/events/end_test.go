package events

import (
	"context"
	"errors"
	"fmt"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/netverbs/netverbs/transport/internal/neterr"
	"github.com/netverbs/netverbs/verbs"
)

func TestAnEndIsCountedByItsCause(t *testing.T) {
	type counts = map[Reason]int64
	for _, c := range []struct {
		end              End
		resets, timeouts counts
	}{
		{end: Closed},
		{end: PeerClosed},
		{end: EndBy(fmt.Errorf("the listener: %w", net.ErrClosed))},
		{end: EndBy(context.Canceled)},
		{end: PeerReset, resets: counts{"peer": 1}},
		{end: EndBy(neterr.Aborted(verbs.ErrDeviceRemoved)), resets: counts{"device_removed": 1}},
		{end: EndBy(errors.New("unforeseen")), resets: counts{"other": 1}},
		{end: EndBy(neterr.ErrLinger), timeouts: counts{Close: 1}},
		{end: EndBy(neterr.ErrSilent), timeouts: counts{Silence: 1}},
	} {
		log := Log{Journal: new(Journal)}
		log.Ended(c.end)
		assert.Equal(t, c.resets, log.Journal.Counts(Reset), "%v", c.end.Cause)
		assert.Equal(t, c.timeouts, log.Journal.Counts(Timeout), "%v", c.end.Cause)
	}
}
