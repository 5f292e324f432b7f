// Package nettest holds transport to the net.Conn contract, as golang.org/x/net/nettest states it.
package nettest
