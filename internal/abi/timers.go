package abi

import "time"

// MaxTimerCode is the largest of InfiniBand's five-bit codes for a time.
const MaxTimerCode = 31

// AckTimeout decodes a queue pair's timeout. Code 0, which means no timeout, gives 0.
func AckTimeout(code uint8) time.Duration {
	if code == 0 {
		return 0
	}
	return 4096 * time.Nanosecond << code
}

// AckTimeoutCode returns the code of the shortest timeout that is at least d.
func AckTimeoutCode(d time.Duration) (code uint8, ok bool) {
	for code = 1; code <= MaxTimerCode && d > 0; code++ {
		if AckTimeout(code) >= d {
			return code, true
		}
	}
	return 0, false
}

// RNRDelay decodes min_rnr_timer. In units of 10 µs the steps are 1, 2, 3, 4, 6,
// 8, 12 and so on, and code 0 follows 31.
func RNRDelay(code uint8) time.Duration {
	const unit = 10 * time.Microsecond
	switch code {
	case 0:
		code = MaxTimerCode + 1
	case 1:
		return unit
	}
	return unit * time.Duration(2+code%2) << (code/2 - 1)
}

// RNRDelayCode returns the code of the shortest delay that is at least d.
func RNRDelayCode(d time.Duration) (code uint8, ok bool) {
	for step := uint8(1); step <= MaxTimerCode+1 && d > 0; step++ {
		if code = step & MaxTimerCode; RNRDelay(code) >= d {
			return code, true
		}
	}
	return 0, false
}
