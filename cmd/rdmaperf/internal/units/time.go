package units

import (
	"fmt"
	"math"
	"strconv"
	"time"
)

// ParseDuration reads a time such as 500ms or 2m. A bare number is seconds, as
// in perftest.
func ParseDuration(text string) (time.Duration, error) {
	duration, err := time.ParseDuration(text)
	if _, notBare := strconv.ParseFloat(text, 64); notBare == nil {
		duration, err = time.ParseDuration(text + "s")
	}
	if err != nil || duration < 0 {
		return 0, fmt.Errorf("%q is not a time such as 10, 500ms or 2m", text)
	}
	return duration, nil
}

// Duration prints a time to about three digits, with its unit.
func Duration(d time.Duration) string {
	switch {
	case d < time.Microsecond:
		return fmt.Sprintf("%d ns", d)
	case d < time.Millisecond:
		return Micros(d) + " µs"
	case d < time.Second:
		return Number(d.Seconds()*1e3) + " ms"
	}
	return Number(d.Seconds()) + " s"
}

// Micros prints a time as a bare number of microseconds.
func Micros(d time.Duration) string { return Number(float64(d) / 1e3) }

// Number prints at least three significant digits, and never an exponent.
func Number(value float64) string {
	decimals := 0
	for limit := 99.95; value != 0 && math.Abs(value) < limit && decimals < 6; limit /= 10 {
		decimals++
	}
	return strconv.FormatFloat(value, 'f', decimals, 64)
}
