// Package control bounds the threads that kernel commands hold.
//
// Creating, registering and destroying sleep in the kernel, and Go starts a
// thread for each such call. Ten thousand connections closing at once must
// not become ten thousand threads.
package control

// MaxConcurrent is how many commands run at once in the process.
const MaxConcurrent = 4

var running = make(chan struct{}, MaxConcurrent)

// Do runs command in its turn, parking until then. command must not call Do.
func Do(command func()) {
	running <- struct{}{}
	defer func() { <-running }()
	command()
}
