package trace

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/netverbs/netverbs/internal/abi"
	"github.com/netverbs/netverbs/internal/ucma"
)

// A name left out of a list would shift all after it, so each list's last is checked.
func TestNamesFollowTheKernelsNumbers(t *testing.T) {
	for k, want := range map[key]string{
		{Source: fromWriteCommand, ID: abi.IB_USER_VERBS_CMD_OPEN_QP}:                     "open_qp",
		{Source: fromWriteCommand, ID: 1<<31 | abi.IB_USER_VERBS_CMD_MODIFY_QP}:           "modify_qp",
		{Source: fromWriteCommand, ID: 1<<31 | 57}:                                        "modify_cq",
		{Source: fromWriteCommand, ID: 99}:                                                "command_99",
		{Source: fromMethod, ID: abi.UVERBS_METHOD_QUERY_GID_ENTRY}:                       "query_gid_entry",
		{Source: fromMethod, ID: abi.UVERBS_OBJECT_MR<<16 | abi.UVERBS_METHOD_MR_DESTROY}: "dereg_mr",
		{Source: fromMethod, ID: abi.UVERBS_OBJECT_ASYNC_EVENT << 16}:                     "alloc_async_event",
		{Source: fromMethod, ID: 0x1008<<16 | 0x1000}:                                     "ioctl_0x1008_0x1000",
		{Source: fromCMCommand, ID: abi.RDMA_USER_CM_CMD_JOIN_MCAST}:                      "cm_join_mcast",
		{Source: fromCMCommand, ID: cmGetEvent}:                                           "cm_get_event",
		{Source: fromCMEvent, ID: uint32(ucma.TimewaitExit)}:                              "timewait_exit",
	} {
		assert.Equal(t, want, k.name())
	}
}

func TestSinceSubtractsAndMerges(t *testing.T) {
	byWrite := key{Source: fromWriteCommand, ID: abi.IB_USER_VERBS_CMD_DEREG_MR, Bucket: 96}
	byMethod := key{Source: fromMethod, ID: abi.UVERBS_OBJECT_MR<<16 | abi.UVERBS_METHOD_MR_DESTROY, Bucket: 200}
	idle := key{Source: fromCMCommand}
	before := Snapshot{time.Second, map[key]tally{byWrite: {1, 1, 99}, idle: {5, 0, 0}}}
	after := Snapshot{3 * time.Second, map[key]tally{byWrite: {4, 2, 399}, byMethod: {1, 0, 204}, idle: {5, 0, 0}, {Source: fromUntimedEvent}: {Count: 2}}}
	assert.Equal(t, Sample{
		Elapsed: 2 * time.Second, CompletionEvents: 2, CMEvents: map[string]int64{},
		Commands: []Command{{Name: "dereg_mr", Calls: 4, Errors: 1, Mean: 126, P50: 100, P99: 204, Max: 204}},
	}, after.Since(before))
}
