package main

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/netverbs/netverbs/cmd/rdmaperf/internal/report"
	"github.com/netverbs/netverbs/cmd/rdmaperf/internal/session"
	"github.com/netverbs/netverbs/cmd/rdmaperf/internal/units"
)

// Each of these returns the parser of one type of flag.

func text(to *string) func(string) error {
	return func(value string) error {
		*to = value
		return nil
	}
}

func boolean(to *bool) func(string) error {
	return func(value string) (err error) {
		if *to, err = strconv.ParseBool(value); err != nil {
			return errors.New("want true or false")
		}
		return nil
	}
}

func number[T int | int64](to *T, least, most T) func(string) error {
	return func(value string) error {
		n, err := strconv.ParseInt(value, 10, 64)
		if err != nil || n < int64(least) || n > int64(most) {
			return fmt.Errorf("want a whole number from %d to %d", least, most)
		}
		*to = T(n)
		return nil
	}
}

func size[T int | int64](to *T, least, most T) func(string) error {
	return func(value string) error {
		n, err := units.ParseSize(value)
		if err == nil && (n < int64(least) || n > int64(most)) {
			err = fmt.Errorf("want a size from %s to %s", units.Size(int64(least)), units.Size(int64(most)))
		}
		*to = T(n)
		return err
	}
}

func duration(to *time.Duration, least time.Duration) func(string) error {
	const most = 365 * 24 * time.Hour
	return func(value string) (err error) {
		if *to, err = units.ParseDuration(value); err == nil && (*to < least || *to > most) {
			err = fmt.Errorf("want a time from %v to a year", least)
		}
		return err
	}
}

func join[T ~string](choices []T) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(choices), "[]"), " ", ", ")
}

func oneOf[T ~string](to *T, choices ...T) func(string) error {
	return func(value string) error {
		if *to = T(value); !slices.Contains(choices, *to) {
			return fmt.Errorf("want one of %s", join(choices))
		}
		return nil
	}
}

// These declare the flags that several commands share.

func (f *flags) format(more ...report.Format) *report.Format {
	format, choices := report.Table, append([]report.Format{report.Table, report.JSON}, more...)
	f.add("-format NAME", join(choices)+" (default table)", oneOf(&format, choices...))
	return &format
}

func (f *flags) timeout(to *time.Duration, what string, fallback time.Duration) {
	*to = fallback
	f.add("-timeout TIME", fmt.Sprintf("time allowed for %s (default %v)", what, fallback), duration(to, time.Millisecond))
}

// port declares -p, and returns what joins it to an operand that may have a port of its own.
func (f *flags) port(least int) func(operand string) (string, error) {
	port := session.DefaultPort
	parse := number(&port, least, 65535)
	f.add("-p, -port N", fmt.Sprintf("the server's TCP port (default %d)", port), parse)
	return func(operand string) (string, error) {
		name, own, err := net.SplitHostPort(operand)
		switch {
		case err != nil:
			name = strings.TrimSuffix(strings.TrimPrefix(operand, "["), "]")
			if _, err := netip.ParseAddr(name); err != nil && strings.Contains(name, ":") {
				return "", usagef("%q is not a host, or a host and port", operand)
			}
		case f.given["port"]:
			return "", usagef("-port cannot go with the port in %q", operand)
		case parse(own) != nil:
			return "", usagef("%q has no valid port", operand)
		}
		return net.JoinHostPort(name, strconv.Itoa(port)), nil
	}
}
