// Package control bounds the threads that kernel commands hold.
//
// Creating, registering and destroying sleep in the kernel, and Go starts a
// thread for each such call. Ten thousand connections closing at once must
// not become ten thousand threads.
package control

// MaxConcurrent is how many commands run at once in the process, beside one urgent one.
const MaxConcurrent = 4

var running, urgent = make(chan struct{}, MaxConcurrent), make(chan struct{}, 1)

// Do runs command in its turn, parking until then. command must not call Do.
func Do(command func()) { inTurn(running, command) }

// DoUrgently is Do in a line of its own, for a short command by which a failure
// becomes known. It waits for no registration and no teardown.
func DoUrgently(command func()) { inTurn(urgent, command) }

func inTurn(slots chan struct{}, command func()) {
	slots <- struct{}{}
	defer func() { <-slots }()
	command()
}
