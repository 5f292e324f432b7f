package trace

import (
	"fmt"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
)

// Every program keeps its context in R6 and a duration in R7, and has this frame.
const (
	frameKey     = -16 // a key
	frameID      = frameKey + 4
	frameBucket  = frameKey + 8
	frameScratch = -40 // a tally, or what a helper writes
	frameLookup  = -56 // the key of the starts or raised map
)

// Offsets in what a process passes to the kernel, from <rdma/*.h>.
const (
	ioctlObject, ioctlMethod, ioctlAttrCount, ioctlAttrs = 2, 4, 6, 24
	attrSize, attrData, attrWriteCommand                 = 16, 8, 2
	cmResponse, cmResponseEvent                          = 8, 12

	maxAttrs = 6 // INVOKE_WRITE has five
)

// An assembler writes the programs for one process on the running kernel.
type assembler struct {
	process process
	layout  layout
	tallies *ebpf.Map // key to tally
	starts  *ebpf.Map // thread to the time it entered a command
	raised  *ebpf.Map // event queue and CQ handle to the time of the newest event
}

type code = asm.Instructions

func program(parts ...code) code {
	return slices.Concat(code{asm.Mov.Reg(asm.R6, asm.R1)}, slices.Concat(parts...),
		code{asm.Mov.Imm(asm.R0, 0).WithSymbol("exit"), asm.Return()})
}

// argument loads the traced function's nth argument. Its result follows the last.
func argument(to asm.Register, n int16) asm.Instruction {
	return asm.LoadMem(to, asm.R6, 8*n, asm.DWord)
}

func frameAddress(to asm.Register, offset int32) code {
	return code{asm.Mov.Reg(to, asm.RFP), asm.Add.Imm(to, offset)}
}

// read copies size bytes from the address in R3 to the frame, or exits.
func read(helper asm.BuiltinFunc, to, size int32) code {
	return append(frameAddress(asm.R1, to), asm.Mov.Imm(asm.R2, size), helper.Call(), asm.JNE.Imm(asm.R0, 0, "exit"))
}

// readUser reads from offset bytes past the pointer in the nth argument.
func readUser(n int16, offset, to, size int32) code {
	return append(code{argument(asm.R3, n), asm.Add.Imm(asm.R3, offset)}, read(asm.FnProbeReadUser, to, size)...)
}

// follow replaces the kernel address in R3 by the 8 bytes at offset from it.
func follow(offset int32) code {
	return slices.Concat(code{asm.Add.Imm(asm.R3, offset)}, read(asm.FnProbeReadKernel, frameScratch, 8),
		code{asm.LoadMem(asm.R3, asm.RFP, frameScratch, asm.DWord)})
}

func onMap(helper asm.BuiltinFunc, m *ebpf.Map, key int32) code {
	return append(frameAddress(asm.R2, key), asm.LoadMapPtr(asm.R1, m.FD()), helper.Call())
}

// onlyTarget exits in any other process. Asking for the id within the target's
// own namespace makes it work into and inside containers.
func (a *assembler) onlyTarget() code {
	return append(frameAddress(asm.R3, frameScratch),
		asm.LoadImm(asm.R1, int64(a.process.namespaceDevice), asm.DWord),
		asm.LoadImm(asm.R2, int64(a.process.namespaceInode), asm.DWord),
		asm.Mov.Imm(asm.R4, 8),
		asm.FnGetNsCurrentPidTgid.Call(),
		asm.JNE.Imm(asm.R0, 0, "exit"),
		asm.LoadMem(asm.R0, asm.RFP, frameScratch+4, asm.Word),
		asm.JNE.Imm(asm.R0, a.process.innerPID, "exit"))
}

func threadKey() code {
	return code{asm.FnGetCurrentPidTgid.Call(), asm.StoreMem(asm.RFP, frameLookup, asm.R0, asm.DWord)}
}

// stamp stores the time in m, under the key at frameLookup.
func stamp(m *ebpf.Map) code {
	return slices.Concat(
		code{asm.FnKtimeGetNs.Call(), asm.StoreMem(asm.RFP, frameScratch, asm.R0, asm.DWord), asm.Mov.Imm(asm.R4, int32(ebpf.UpdateAny))},
		frameAddress(asm.R3, frameScratch), onMap(asm.FnMapUpdateElem, m, frameLookup))
}

// sinceStamp takes a stamp out of m and leaves its age in R7, or jumps to missing.
func sinceStamp(m *ebpf.Map, missing string) code {
	return slices.Concat(onMap(asm.FnMapLookupElem, m, frameLookup), code{
		asm.JEq.Imm(asm.R0, 0, missing),
		asm.LoadMem(asm.R8, asm.R0, 0, asm.DWord),
		asm.FnKtimeGetNs.Call(),
		asm.JLT.Reg(asm.R0, asm.R8, missing),
		asm.Mov.Reg(asm.R7, asm.R0),
		asm.Sub.Reg(asm.R7, asm.R8),
	}, onMap(asm.FnMapDeleteElem, m, frameLookup))
}

func setSource(s source) asm.Instruction {
	return asm.StoreImm(asm.RFP, frameKey, int64(s), asm.Word)
}

// count adds the duration in R7 to the tally of the source and id in the frame,
// as an error if the function's result, its nth argument, is negative.
func (a *assembler) count(result int16) code {
	// Smear the top bit downwards, to clear all but the first bucketBits bits.
	c := code{asm.Mov.Reg(asm.R1, asm.R7).WithSymbol("count")}
	for shift := int32(1); shift < 64; shift *= 2 {
		c = append(c, asm.Mov.Reg(asm.R2, asm.R1), asm.RSh.Imm(asm.R2, shift), asm.Or.Reg(asm.R1, asm.R2))
	}
	return slices.Concat(c, code{
		asm.RSh.Imm(asm.R1, bucketBits),
		asm.Xor.Imm(asm.R1, -1),
		asm.And.Reg(asm.R1, asm.R7),
		asm.StoreMem(asm.RFP, frameBucket, asm.R1, asm.DWord),
	}, onMap(asm.FnMapLookupElem, a.tallies, frameKey), code{
		asm.JNE.Imm(asm.R0, 0, "add"),
		asm.StoreMem(asm.RFP, frameScratch, asm.R0, asm.DWord),
		asm.StoreMem(asm.RFP, frameScratch+8, asm.R0, asm.DWord),
		asm.StoreMem(asm.RFP, frameScratch+16, asm.R0, asm.DWord),
		asm.Mov.Imm(asm.R4, int32(ebpf.UpdateNoExist)),
	}, frameAddress(asm.R3, frameScratch), onMap(asm.FnMapUpdateElem, a.tallies, frameKey),
		onMap(asm.FnMapLookupElem, a.tallies, frameKey), code{
			asm.JEq.Imm(asm.R0, 0, "exit"),
			argument(asm.R1, result).WithSymbol("add"),
			asm.RSh.Imm(asm.R1, 63),
			asm.AddAtomic.Mem(asm.R0, asm.R1, asm.DWord, 8),
			asm.AddAtomic.Mem(asm.R0, asm.R7, asm.DWord, 16),
			asm.Mov.Imm(asm.R1, 1),
			asm.AddAtomic.Mem(asm.R0, asm.R1, asm.DWord, 0),
		})
}

func (a *assembler) enterCommand() code {
	return program(a.onlyTarget(), threadKey(), stamp(a.starts))
}

// leaveCommand needs no onlyTarget, since only the target's threads have stamps.
func (a *assembler) leaveCommand() code {
	return append(threadKey(), sinceStamp(a.starts, "exit")...)
}

// leaveIoctl follows ib_uverbs_ioctl(file, request, header).
func (a *assembler) leaveIoctl() code {
	c := slices.Concat(a.leaveCommand(), readUser(2, 0, frameScratch, 8), code{
		asm.LoadMem(asm.R1, asm.RFP, frameScratch+ioctlObject, asm.Half),
		asm.LoadMem(asm.R2, asm.RFP, frameScratch+ioctlMethod, asm.Half),
		asm.LoadMem(asm.R8, asm.RFP, frameScratch+ioctlAttrCount, asm.Half),
		asm.LSh.Imm(asm.R1, 16),
		asm.Or.Reg(asm.R1, asm.R2),
		setSource(fromMethod),
		asm.StoreMem(asm.RFP, frameID, asm.R1, asm.Word),
		asm.JNE.Imm(asm.R1, 0, "count"),
	})
	// Method 0 of object 0 is INVOKE_WRITE, and an attribute names the real command.
	for i := range int32(maxAttrs) {
		c = slices.Concat(c, code{asm.JLE.Imm(asm.R8, i, "count")},
			readUser(2, ioctlAttrs+i*attrSize, frameScratch, attrSize),
			code{asm.LoadMem(asm.R1, asm.RFP, frameScratch, asm.Half), asm.JEq.Imm(asm.R1, attrWriteCommand, "found")})
	}
	return program(c, code{
		asm.Ja.Label("count"),
		asm.LoadMem(asm.R1, asm.RFP, frameScratch+attrData, asm.DWord).WithSymbol("found"),
		asm.StoreMem(asm.RFP, frameID, asm.R1, asm.Word),
		setSource(fromWriteCommand),
	}, a.count(3))
}

// leaveWrite follows ib_uverbs_write(file, buffer, length, position).
func (a *assembler) leaveWrite() code {
	return program(a.leaveCommand(), readUser(1, 0, frameID, 4), code{setSource(fromWriteCommand)}, a.count(4))
}

// leaveCM follows ucma_write(file, buffer, length, position). GET_EVENT waits,
// so it is counted by the event that it returns and not as a command.
func (a *assembler) leaveCM() code {
	return program(a.leaveCommand(), readUser(1, 0, frameID, 4), code{
		setSource(fromCMCommand),
		asm.LoadMem(asm.R1, asm.RFP, frameID, asm.Word),
		asm.JNE.Imm(asm.R1, cmGetEvent, "count"),
		argument(asm.R1, 4),
		asm.JSLT.Imm(asm.R1, 0, "exit"),
	}, readUser(1, cmResponse, frameScratch, 8), code{
		asm.LoadMem(asm.R3, asm.RFP, frameScratch, asm.DWord),
		asm.Add.Imm(asm.R3, cmResponseEvent),
	}, read(asm.FnProbeReadUser, frameID, 4), code{setSource(fromCMEvent), asm.Mov.Imm(asm.R7, 0)}, a.count(4))
}

// raiseEvent precedes ib_uverbs_comp_handler(cq, queue). That runs in an
// interrupt or in any task, so every process's events are stamped.
func (a *assembler) raiseEvent() code {
	return program(
		code{argument(asm.R1, 1), asm.StoreMem(asm.RFP, frameLookup, asm.R1, asm.DWord)},
		// Reading the context as plain memory gives an address with no type.
		code{asm.Mov.Reg(asm.R3, asm.R6)}, follow(0), follow(a.layout.cqObject), follow(a.layout.objectHandle),
		code{asm.StoreMem(asm.RFP, frameLookup+8, asm.R3, asm.DWord)}, stamp(a.raised))
}

// collectEvent follows ib_uverbs_comp_event_read(file, buffer, length, position).
func (a *assembler) collectEvent() code {
	return program(code{argument(asm.R1, 4), asm.JSLE.Imm(asm.R1, 0, "exit")}, a.onlyTarget(),
		code{asm.Mov.Reg(asm.R3, asm.R6)}, follow(0), follow(a.layout.filePrivate),
		code{asm.Add.Imm(asm.R3, a.layout.channelQueue), asm.StoreMem(asm.RFP, frameLookup, asm.R3, asm.DWord)},
		readUser(1, 0, frameLookup+8, 8),
		code{setSource(fromUntimedEvent), asm.StoreImm(asm.RFP, frameID, 0, asm.Word), asm.Mov.Imm(asm.R7, 0)},
		sinceStamp(a.raised, "count"), code{setSource(fromTimedEvent)}, a.count(4))
}

// A probe is a program and its place in the kernel.
type probe struct {
	function string
	when     ebpf.AttachType
	code     code
}

func (p probe) String() string { return fmt.Sprintf("%s (%v)", p.function, p.when) }

// probes lists each exit before its entry, so that no stamp is left behind.
func (a *assembler) probes(withCM bool) []probe {
	const entry, exit = ebpf.AttachTraceFEntry, ebpf.AttachTraceFExit
	probes := []probe{
		{"ib_uverbs_ioctl", exit, a.leaveIoctl()},
		{"ib_uverbs_ioctl", entry, a.enterCommand()},
		{"ib_uverbs_write", exit, a.leaveWrite()},
		{"ib_uverbs_write", entry, a.enterCommand()},
		{"ib_uverbs_comp_event_read", exit, a.collectEvent()},
		{"ib_uverbs_comp_handler", entry, a.raiseEvent()},
	}
	if withCM {
		probes = append(probes, probe{"ucma_write", exit, a.leaveCM()}, probe{"ucma_write", entry, a.enterCommand()})
	}
	return probes
}
