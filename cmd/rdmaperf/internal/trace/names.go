package trace

import (
	"fmt"
	"strings"
)

// The kernel's BTF lacks most of these numbers. They are its ABI, and never change.
var (
	writeCommands = strings.Fields(`get_context query_device query_port alloc_pd dealloc_pd
		create_ah modify_ah query_ah destroy_ah reg_mr reg_smr rereg_mr query_mr dereg_mr
		alloc_mw bind_mw dealloc_mw create_comp_channel create_cq resize_cq destroy_cq poll_cq
		peek_cq req_notify_cq create_qp query_qp modify_qp destroy_qp post_send post_recv
		attach_mcast detach_mcast create_srq modify_srq query_srq destroy_srq post_srq_recv
		open_xrcd close_xrcd create_xsrq open_qp`)
	// extendedCommands start at firstExtendedCommand.
	extendedCommands = strings.Fields(`create_flow destroy_flow create_wq modify_wq destroy_wq
		create_rwq_ind_tbl destroy_rwq_ind_tbl modify_cq`)

	// methods is indexed by object, then method. One that does the work of a
	// write command has that command's name.
	methods = [][]string{
		{"invoke_write", "info_handles", "query_port", "get_context", "query_context", "query_gid_table", "query_gid_entry"},
		{"dealloc_pd"},
		{},
		{"create_cq", "destroy_cq"},
		{"create_qp", "destroy_qp"},
		{"create_srq", "destroy_srq"},
		{"destroy_ah"},
		{"reg_dm_mr", "dereg_mr", "advise_mr", "query_mr", "reg_dmabuf_mr"},
		{"dealloc_mw"},
		{"destroy_flow"},
		{"close_xrcd"},
		{"destroy_rwq_ind_tbl"},
		{"create_wq", "destroy_wq"},
		{"create_flow_action", "destroy_flow_action", "modify_flow_action"},
		{"alloc_dm", "free_dm"},
		{"create_counters", "destroy_counters", "read_counters"},
		{"alloc_async_event"},
	}

	cmCommands = strings.Fields(`create_id destroy_id bind_ip resolve_ip resolve_route query_route
		connect listen accept reject disconnect init_qp_attr get_event get_option set_option notify
		join_ip_mcast leave_mcast migrate_id query bind resolve_addr join_mcast`)
	cmEvents = strings.Fields(`addr_resolved addr_error route_resolved route_error connect_request
		connect_response connect_error unreachable rejected established disconnected device_removal
		multicast_join multicast_error addr_change timewait_exit`)
)

const (
	commandMask          = 0xff // the rest is flags
	firstExtendedCommand = 50
	cmGetEvent           = 12
)

func (k key) name() string {
	switch k.Source {
	case fromMethod:
		object, method := k.ID>>16, k.ID&0xffff
		if int(object) < len(methods) && int(method) < len(methods[object]) {
			return methods[object][method]
		}
		return fmt.Sprintf("ioctl_%#x_%#x", object, method)
	case fromWriteCommand:
		command := k.ID & commandMask
		if command >= firstExtendedCommand && int(command-firstExtendedCommand) < len(extendedCommands) {
			return extendedCommands[command-firstExtendedCommand]
		}
		return lookUp(writeCommands, command, "command")
	case fromCMCommand:
		return "cm_" + lookUp(cmCommands, k.ID, "command")
	default:
		return lookUp(cmEvents, k.ID, "event")
	}
}

func lookUp(names []string, id uint32, unknown string) string {
	if uint64(id) < uint64(len(names)) {
		return names[id]
	}
	return fmt.Sprintf("%s_%d", unknown, id)
}
