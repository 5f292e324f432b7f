package main

import "fmt"

// A measure runs one side of a row, and returns the microseconds that one unit of work took.
type measure func(*bed) (float64, error)

// A row is one comparison. Both sides do the same work, in two processes.
type row struct {
	name  string
	clock clock
	peer  string
	ours  measure
	its   measure
	// isRate shows the ratio as rates, so that more is better. bound is the worst ratio that meets the target.
	isRate bool
	bound  float64
	rounds int // at most, for a row that is slow to set up or to emulate
}

func rows() []row {
	const (
		pollingSend = "lat -k send -wait poll -s 64 -t 1 -Q 1 -I 0"
		parkedSend  = "lat -k send -s 64 -t 1 -r 500 -Q 1 -I 0"
		parked      = "lat -s 64"
		spinning    = "lat -s 64 -wait poll"
		bulk        = "bw -s 64k"
	)
	raw := func(kind string, size, signalEvery, count int) row {
		noInline := " -I 0"
		if kind == "read" {
			noInline = "" // perftest refuses the flag
		}
		return row{
			name: fmt.Sprintf("verbs/%s/%d", kind, size), clock: wall, peer: "ib_" + kind + "_bw", isRate: true, bound: 0.97,
			ours: perMessage(fmt.Sprintf("bw -k %s -wait poll -s %d -t 128 -Q %d -l 1 -I 0", kind, size, signalEvery), count),
			its:  perftestRate(fmt.Sprintf("ib_%s_bw -s %d -t 128 -Q %d%s", kind, size, signalEvery, noInline), count),
		}
	}
	const depth = 32
	parkedWrites := func(size int, bound float64, count int) row {
		return row{
			name: fmt.Sprintf("remote/write/%d-vs-verbs", size), clock: instructions, peer: "package verbs, parked", bound: bound,
			ours: perTransfer("write", size, depth, count), its: perMessage(fmt.Sprintf("bw -k write -s %d -t %d -l 1 -I 0", size, depth), count),
		}
	}
	oneSided := func(direction string, size int, bound float64, count int) row {
		peer := "ib_read_bw -e"
		if direction == "write" {
			peer = "ib_write_bw" // which refuses -e, so its count includes its polling
		}
		return row{
			name: fmt.Sprintf("remote/%s/%d", direction, size), clock: instructions, peer: peer, bound: bound,
			ours: perTransfer(direction, size, depth, count), its: perftestRate(fmt.Sprintf("%s -s %d -t %d", peer, size, depth), count),
		}
	}
	besideTCP := func(name string, bound float64, arguments string) row {
		return row{
			name: name, clock: instructions, peer: "Go on kernel TCP", bound: bound, rounds: 3,
			ours: workload(arguments), its: workload("-net tcp " + arguments),
		}
	}
	besideReleased := func(name, arguments string) row {
		return row{
			name: name, clock: instructions, peer: "the released commit", bound: 1.03, rounds: 1,
			ours: workload(arguments), its: releasedWorkload(arguments),
		}
	}
	return []row{
		{name: "verbs/latency/poll", clock: wall, peer: "ib_send_lat", bound: 1.05, ours: medianHalfTrip(pollingSend, 5000), its: sendLatency(5000)},
		raw("write", 64<<10, 1, 1000),
		raw("read", 64<<10, 1, 1000),
		raw("write", 64, 100, 30000),
		{name: "stream/latency/spin", clock: wall, peer: "rstream", bound: 1, ours: meanHalfTrip(spinning, 5000), its: rstream("-T n", 64, 1, 5000)},
		{name: "stream/latency/spin-vs-verbs", clock: wall, peer: "ib_send_lat", ours: medianHalfTrip(spinning, 5000), its: sendLatency(5000)},
		{name: "stream/64", clock: wall, peer: "rstream", isRate: true, bound: 3, ours: perMessage("bw -s 64", 300000), its: rstream("-T n", 64, 10000, 1)},
		{name: "cm/connect", clock: wall, peer: "cmtime", isRate: true, bound: 0.8, ours: perQueuePair(300), its: cmtime(300)},
		{name: "stream/connect", clock: wall, peer: "cmtime", isRate: true, bound: 0.8, ours: perConnection(300), its: cmtime(300)},

		{name: "verbs/latency/park", clock: instructions, peer: "ibv_rc_pingpong -e", bound: 1.15, ours: meanHalfTrip(parkedSend, 2000), its: pingpong(2000)},
		{name: "stream/latency/park", clock: instructions, peer: "rstream -T b", bound: 1.25, ours: meanHalfTrip(parked, 2000), its: rstream("-T b", 64, 1, 2000)},
		{
			name: "stream/latency/16384", clock: instructions, peer: "rstream -T b", bound: 0.92,
			ours: meanHalfTrip("lat -s 16k", 500), its: rstream("-T b", 16<<10, 1, 500),
		},
		{name: "stream/65536", clock: instructions, peer: "rstream -T b", bound: 1, ours: perMessage(bulk, 1000), its: rstream("-T b", 64<<10, 500, 1)},
		{
			name: "stream/65536-vs-verbs", clock: instructions, peer: "ib_send_bw -e",
			ours: perMessage(bulk, 1000), its: perftestRate("ib_send_bw -e -s 65536", 1000),
		},
		{name: "stream/latency/tcp", clock: instructions, peer: "Go on kernel TCP", ours: meanHalfTrip(parked, 2000), its: meanHalfTrip(parked+" -k tcp", 2000)},
		{name: "stream/65536-tcp", clock: instructions, peer: "Go on kernel TCP", ours: perMessage(bulk, 1000), its: perMessage(bulk+" -k tcp", 1000)},
		{
			name: "stream/among-idle", clock: instructions, peer: "the same alone", bound: 1.1, rounds: 1,
			ours: meanHalfTrip(parked+" -idle 10000", 20000), its: meanHalfTrip(parked, 20000),
		},

		oneSided("read", 64<<10, 1.05, 1000),
		oneSided("write", 64<<10, 1.05, 1000),
		oneSided("read", 4<<10, 1.3, 5000),
		oneSided("write", 4<<10, 1.3, 5000),
		parkedWrites(64<<10, 1.05, 1000),
		parkedWrites(4<<10, 1.3, 5000),

		besideTCP("work/echo-1-conn", 0, "-n 2000 echo"),
		besideTCP("work/echo-64-conns", 0.5, "-conns 64 -n 60 echo"),
		besideTCP("work/http-16-conns", 0.9, "-conns 16 -n 400 http"),
		besideTCP("work/http-dial", 1.35, "-n 1000 http-dial"),
		besideTCP("work/dial", 1.8, "-n 1000 dial"),
		{
			name: "work/first-echo", clock: instructions, peer: "a later echo", bound: 1.25, rounds: 1,
			ours: workload("-size 16384 -n 60 first-echo"), its: workload("-size 16384 -n 12 later-echo"),
		},
		{
			name: "work/parts", clock: instructions, peer: "one Write", bound: 1.05, rounds: 1,
			ours: workload("-n 2000 parts"), its: workload("-n 2000 echo"),
		},
		{
			name: "work/file", clock: instructions, peer: "a Read and a Write", bound: 1, rounds: 1,
			ours: workload("-size 1048576 -n 40 file-copy"), its: workload("-size 1048576 -n 40 file-read"),
		},
		besideReleased("work/alone/echo", "-n 2000 echo"),
		besideReleased("work/alone/bulk", "-size 65536 -n 300 bulk"),

		valkeyLoad{"get", 64, 2000}.besideTCP(),
		valkeyLoad{"set", 64, 2000}.besideTCP(),
		valkeyLoad{"get", 64 << 10, 200}.besideTCP(),
		valkeyLoad{"set", 64 << 10, 200}.besideTCP(),
		valkeyLoad{"get", 64, 2000}.besideC(),
		valkeyLoad{"set", 64, 2000}.besideC(),
		valkeyLoad{"get", 64 << 10, 1000}.besideC(),
		valkeyLoad{"set", 64 << 10, 1000}.besideC(),
	}
}
