// Package rdmacm holds tests of package cm against the programs in Debian's
// rdmacm-utils, with Go on each side in turn.
package rdmacm
