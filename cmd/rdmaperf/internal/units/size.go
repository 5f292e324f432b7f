// Package units reads sizes and times as people type them, and prints them for
// people to read.
package units

import (
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
)

var sizePattern = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?(?:([kmgt])(?:i?b|i)?|b)?$`)

// ParseSize reads a number of bytes: 65536, 64k, 64KiB, 1.5M. Every suffix is a
// power of 1024.
func ParseSize(text string) (int64, error) {
	match := sizePattern.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if match == nil {
		return 0, fmt.Errorf("%q is not a size such as 4096, 64k or 1MiB", text)
	}
	size, _ := new(big.Rat).SetString(match[1]) // the pattern admits only decimals
	if match[2] != "" {
		size.Mul(size, big.NewRat(1024<<(10*strings.Index("kmgt", match[2])), 1))
	}
	switch {
	case !size.IsInt():
		return 0, fmt.Errorf("%q is not a whole number of bytes", text)
	case !size.Num().IsInt64():
		return 0, fmt.Errorf("%q is too large", text)
	}
	return size.Num().Int64(), nil
}

// ParseSizes reads sizes and ranges, separated by commas. A range such as
// 64..1M doubles from its first size and ends on its last.
func ParseSizes(text string) ([]int64, error) {
	var sizes []int64
	for item := range strings.SplitSeq(text, ",") {
		from, to, isRange := strings.Cut(item, "..")
		if !isRange {
			to = from
		}
		first, err := ParseSize(from)
		if err != nil {
			return nil, err
		}
		last, err := ParseSize(to)
		switch {
		case err != nil:
			return nil, err
		case first == 0:
			return nil, fmt.Errorf("%q: a message has at least 1 byte", item)
		case first > last:
			return nil, fmt.Errorf("the range %q runs backwards", item)
		}
		sizes = append(sizes, Doubling(first, last)...)
	}
	return sizes, nil
}

// Doubling returns first, which must be positive, its doublings below last, and last.
func Doubling(first, last int64) []int64 {
	var sizes []int64
	for size := first; size > 0 && size < last; size *= 2 {
		sizes = append(sizes, size)
	}
	return append(sizes, last)
}

var sizeUnits = []string{"B", "KiB", "MiB", "GiB", "TiB"}

// Size prints an exact size, in the largest unit that divides it.
func Size(bytes int64) string {
	unit := 0
	for ; bytes != 0 && bytes%1024 == 0 && unit < len(sizeUnits)-1; unit++ {
		bytes /= 1024
	}
	return strconv.FormatInt(bytes, 10) + " " + sizeUnits[unit]
}

// Memory prints a size to about three digits.
func Memory(bytes int64) string {
	value, unit := float64(bytes), 0
	for ; math.Abs(value) >= 1024 && unit < len(sizeUnits)-1; unit++ {
		value /= 1024
	}
	if value == math.Trunc(value) {
		return fmt.Sprintf("%.0f %s", value, sizeUnits[unit])
	}
	return Number(value) + " " + sizeUnits[unit]
}
