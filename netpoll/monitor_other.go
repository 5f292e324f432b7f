//go:build !linux

package netpoll

func wakeMonitor() {}
