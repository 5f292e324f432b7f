// Package histogram counts durations in fixed space, cheaply enough to sit
// inside a latency loop.
package histogram

import (
	"iter"
	"math"
	"math/bits"
	"time"
)

const (
	// Each power of two has 1<<precision buckets, so a bucket's middle is within
	// 0.4% of all that it holds.
	precision = 7
	// Durations from 1<<span ns, which is 18 minutes, share the last bucket.
	span = 40
)

// A Histogram's zero value is empty. It is not safe for concurrent use.
type Histogram struct {
	count         int64
	sum, min, max time.Duration
	buckets       [(span - precision + 1) << precision]int64
}

func bucketOf(d time.Duration) int {
	value := uint64(min(d, 1<<span-1))
	shift := max(bits.Len64(value)-precision-1, 0)
	return shift<<precision + int(value>>shift)
}

func middleOf(bucket int) time.Duration {
	shift := max(bucket>>precision-1, 0)
	return time.Duration(bucket-shift<<precision)<<shift + 1<<shift/2
}

// Add counts one duration, which must not be negative.
func (h *Histogram) Add(d time.Duration) { h.AddMany(d, 1) }

// AddMany counts a duration n times, for a positive n.
func (h *Histogram) AddMany(d time.Duration, n int64) {
	if h.count == 0 || d < h.min {
		h.min = d
	}
	h.max = max(h.max, d)
	h.count += n
	h.sum += d * time.Duration(n)
	h.buckets[bucketOf(d)] += n
}

// Merge adds all that other has counted.
func (h *Histogram) Merge(other *Histogram) {
	if other.count == 0 {
		return
	}
	if h.count == 0 || other.min < h.min {
		h.min = other.min
	}
	h.max = max(h.max, other.max)
	h.count += other.count
	h.sum += other.sum
	for i := range h.buckets {
		h.buckets[i] += other.buckets[i]
	}
}

// filled yields a duration that stands for each bucket in use, and its count.
func (h *Histogram) filled() iter.Seq2[time.Duration, int64] {
	return func(yield func(time.Duration, int64) bool) {
		for i := range h.buckets {
			if n := h.buckets[i]; n > 0 && !yield(min(max(middleOf(i), h.min), h.max), n) {
				return
			}
		}
	}
}

// quantile returns the least duration that so many thousandths do not exceed.
func (h *Histogram) quantile(thousandths int64) time.Duration {
	rank := (h.count*thousandths + 999) / 1000
	for d, n := range h.filled() {
		if rank -= n; rank <= 0 {
			return d
		}
	}
	return h.max
}

// A Summary is a histogram as reports give it. Min, Mean and Max are exact.
type Summary struct {
	Count int64         `json:"count"`
	Min   time.Duration `json:"min_ns"`
	Mean  time.Duration `json:"mean_ns"`
	P50   time.Duration `json:"p50_ns"`
	P99   time.Duration `json:"p99_ns"`
	P999  time.Duration `json:"p999_ns"`
	Max   time.Duration `json:"max_ns"`
	Bins  []Bin         `json:"histogram"`
}

// A Bin counts the durations from From up to, but not including, To.
type Bin struct {
	From  time.Duration `json:"from_ns"`
	To    time.Duration `json:"to_ns"`
	Count int64         `json:"count"`
}

// Summary returns nil for an empty histogram.
func (h *Histogram) Summary() *Summary {
	if h.count == 0 {
		return nil
	}
	return &Summary{
		Count: h.count, Min: h.min, Mean: h.sum / time.Duration(h.count), Max: h.max,
		P50: h.quantile(500), P99: h.quantile(990), P999: h.quantile(999), Bins: h.bins(),
	}
}

// bins covers min to max with no gaps, between round numbers.
func (h *Histogram) bins() []Bin {
	bins := []Bin{{To: 1}}
	for bins[0].To <= h.min {
		bins[0] = Bin{From: bins[0].To, To: nextEdge(bins[0].To)}
	}
	for last := bins[0]; last.To <= h.max && last.To < math.MaxInt64/2; last = bins[len(bins)-1] {
		bins = append(bins, Bin{From: last.To, To: nextEdge(last.To)})
	}
	i := 0
	for d, n := range h.filled() {
		for d >= bins[i].To && i < len(bins)-1 {
			i++
		}
		bins[i].Count += n
	}
	return bins
}

// nextEdge steps through 10, 15, 20, 30, 50, 70 and 100 in each decade.
func nextEdge(edge time.Duration) time.Duration {
	for scale := int64(1); ; scale *= 10 {
		for _, step := range [...]int64{10, 15, 20, 30, 50, 70} {
			if next := time.Duration(step * scale); next > edge {
				return next
			}
		}
	}
}
