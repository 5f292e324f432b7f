package cm

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/netverbs/netverbs/internal/abi"
	"github.com/netverbs/netverbs/internal/ucma"
	"github.com/netverbs/netverbs/verbs"
)

var (
	lidRoute = abi.AHAttr{DLID: 0x1234, SL: 5, SrcPathBits: 3, StaticRate: 16, PortNum: 2}
	lidPath  = verbs.Path{Port: 2, DestLID: 0x1234, ServiceLevel: 5, SourcePathBits: 3, StaticRate: 16}
)

func TestInfiniBandRoutePassesThrough(t *testing.T) {
	answer := abi.QPAttr{
		PortNum: 2, PkeyIndex: 7, QPAccessFlags: abi.IB_UVERBS_ACCESS_REMOTE_WRITE,
		AHAttr: lidRoute, PathMTU: 4, DestQPNum: 0xabcdef, RQPSN: 0x123456, MaxDestRdAtomic: 4, MinRnrTimer: 1,
		SQPSN: 0x654321, Timeout: 19, RetryCnt: 5, RnrRetry: 2, MaxRdAtomic: 3,
	}
	assert.Equal(t, verbs.ToInit{Port: 2, PKeyIndex: 7, Access: verbs.AccessRemoteWrite}, toInit(&answer))
	assert.Equal(t, verbs.ToRTR{
		Path: lidPath, MTU: 2048, RemoteQP: 0xabcdef, RecvPSN: 0x123456, ResponderDepth: 4, RNRDelay: 10 * time.Microsecond,
	}, toRTR(&answer))
	assert.Equal(t, verbs.ToRTS{
		SendPSN: 0x654321, AckTimeout: 4096 << 19, Retries: 5, RNRRetries: 2, ReadDepth: 3,
	}, toRTS(&answer))

	var event ucma.Event
	copy(event.Param[:], abi.Bytes(&abi.UcmUDParam{QPNum: 9, Qkey: 0xb1b, AHAttr: lidRoute}))
	assert.Equal(t, Destination{Path: lidPath, QP: 9, QKey: 0xb1b}, destinationOf(&event))
}

func TestGlobalHeaderOnlyIfTheKernelSaysSo(t *testing.T) {
	route := lidRoute
	route.GRH = abi.GlobalRoute{DGID: [16]byte{0: 0xfe, 15: 1}, FlowLabel: 77, SGIDIndex: 3, HopLimit: 9, TrafficClass: 8}
	assert.Equal(t, lidPath, pathOf(&route))

	route.IsGlobal = 1
	want := lidPath
	want.DestGID, want.FlowLabel, want.SourceGIDIndex, want.HopLimit, want.TrafficClass = route.GRH.DGID, 77, 3, 9, 8
	assert.Equal(t, want, pathOf(&route))

	route.GRH.HopLimit, want.HopLimit = 0, 1 // stays in the subnet
	assert.Equal(t, want, pathOf(&route))
}

func TestZeroFromTheKernelIsNotADefault(t *testing.T) {
	const none = verbs.None
	assert.Equal(t, none, toRTR(&abi.QPAttr{}).ResponderDepth)
	assert.Equal(t, verbs.ToRTS{AckTimeout: none, Retries: none, RNRRetries: none, ReadDepth: none}, toRTS(&abi.QPAttr{}))
}
