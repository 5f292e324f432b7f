package report

import (
	"io"

	"github.com/netverbs/netverbs/cmd/rdmaperf/internal/session"
)

// Results prints the results of one command's tests as they come.
type Results interface {
	Add(*session.Result)
	// Finish follows the last Add.
	Finish()
}

// NewResults returns a printer. A table has a histogram if it has a single
// row, or for every row if histograms is set.
func NewResults(w io.Writer, format Format, histograms bool) Results {
	switch format {
	case JSON:
		return jsonLines{w}
	case Benchstat:
		return &benchstat{w: w}
	default:
		return &table{w: w, histograms: histograms}
	}
}

type jsonLines struct{ w io.Writer }

func (j jsonLines) Add(r *session.Result) { Line(j.w, r) }
func (jsonLines) Finish()                 {}
