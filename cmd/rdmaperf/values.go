package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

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
