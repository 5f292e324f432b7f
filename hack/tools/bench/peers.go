package main

import (
	"fmt"
	"regexp"
	"strconv"
)

// figure returns the number that pattern's group finds in a program's output.
func figure(out string, err error, pattern string) (float64, error) {
	if err != nil {
		return 0, err
	}
	match := regexp.MustCompile(`(?m)` + pattern).FindStringSubmatch(out)
	if match == nil {
		return 0, fmt.Errorf("no match for %s in:\n%s", pattern, out)
	}
	return strconv.ParseFloat(match[1], 64)
}

// perftest runs one of its programs, and returns a column of the result, counted from 0.
func (b *bed) perftest(command string, count, column int) (float64, error) {
	server := fmt.Sprintf("%s -F -n %d -d %s -i %d -x %d", command, count, b.device, b.port, b.gidIndex)
	out, err := b.pair(server, server+" "+b.address)
	return figure(out, err, fmt.Sprintf(`^ *(?:[\d.]+\s+){%d}([\d.]+)`, column))
}

func sendLatency(count int) measure {
	const typical = 4
	return func(b *bed) (float64, error) { return b.perftest("ib_send_lat -s 64 -I 0", count, typical) }
}

func perftestRate(command string, count int) measure {
	const millionsASecond = 4
	return func(b *bed) (float64, error) {
		rate, err := b.perftest(command, count, millionsASecond)
		return 1 / rate, err
	}
}

func pingpong(count int) measure {
	return func(b *bed) (float64, error) {
		server := fmt.Sprintf("ibv_rc_pingpong -e -s 64 -n %d -d %s -i %d -g %d", count, b.device, b.port, b.gidIndex)
		out, err := b.pair(server, server+" "+b.address)
		trip, err := figure(out, err, `([\d.]+) usec/iter`)
		return trip / 2, err
	}
}

// rstream sends transfers messages one way and then as many back, iterations times.
func rstream(mode string, size, transfers, iterations int) measure {
	return func(b *bed) (float64, error) {
		server := fmt.Sprintf("rstream %s -S %d -C %d -I %d", mode, size, transfers, iterations)
		out, err := b.pair(server+" -b "+b.address, server+" -s "+b.address)
		return figure(out, err, `^custom.* ([\d.]+)$`)
	}
}

// cmtime adds up the steps that lead to a connection.
func cmtime(count int) measure {
	return func(b *bed) (total float64, err error) {
		out, err := b.pair("cmtime -b "+b.address, fmt.Sprintf("cmtime -s %s -c %d", b.address, count))
		for _, step := range []string{"create id", "resolve addr", "resolve route", "create qp", "connect"} {
			var each float64
			each, err = figure(out, err, `^`+step+` *:.* ([\d.]+)$`)
			total += each
		}
		return total, err
	}
}
