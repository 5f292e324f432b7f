package uverbs

import "github.com/netverbs/netverbs/internal/abi"

// GetContext makes the file usable, and returns the number of completion vectors.
func (f *File) GetContext(p Private) (vectors uint32, err error) {
	err = f.Command(abi.UVERBS_OBJECT_DEVICE, abi.UVERBS_METHOD_GET_CONTEXT).
		Out(abi.UVERBS_ATTR_GET_CONTEXT_NUM_COMP_VECTORS, abi.Bytes(&vectors)).
		private(p).Run()
	return vectors, err
}

// OpenAsyncEvents returns a descriptor for the events of the device and of
// all objects made afterwards.
func (f *File) OpenAsyncEvents() (int, error) {
	fd, err := f.Command(abi.UVERBS_OBJECT_ASYNC_EVENT, abi.UVERBS_METHOD_ASYNC_EVENT_ALLOC).
		Create(abi.UVERBS_ATTR_ASYNC_EVENT_ALLOC_FD_HANDLE)
	return int(fd), err
}

// QueryDevice returns the device's limits.
func (f *File) QueryDevice() (resp abi.QueryDeviceResp, err error) {
	err = f.legacy(abi.IB_USER_VERBS_CMD_QUERY_DEVICE, abi.Bytes(&abi.QueryDevice{}), abi.Bytes(&resp)).Run()
	return resp, err
}

// QueryPort returns a port's state.
func (f *File) QueryPort(port uint8) (resp abi.QueryPortRespEx, err error) {
	err = f.Command(abi.UVERBS_OBJECT_DEVICE, abi.UVERBS_METHOD_QUERY_PORT).
		Uint64(abi.UVERBS_ATTR_QUERY_PORT_PORT_NUM, uint64(port)).
		Out(abi.UVERBS_ATTR_QUERY_PORT_RESP, abi.Bytes(&resp)).Run()
	return resp, err
}

// QueryGIDTable returns the valid entries of all ports. The kernel answers
// EINVAL if there are more than maxGIDEntries.
func (f *File) QueryGIDTable() ([]abi.GIDEntry, error) {
	var count uint64
	table := make([]byte, maxGIDEntries*gidEntrySize)
	err := f.Command(abi.UVERBS_OBJECT_DEVICE, abi.UVERBS_METHOD_QUERY_GID_TABLE).
		Uint64(abi.UVERBS_ATTR_QUERY_GID_TABLE_ENTRY_SIZE, gidEntrySize).
		Out(abi.UVERBS_ATTR_QUERY_GID_TABLE_RESP_ENTRIES, table).
		Out(abi.UVERBS_ATTR_QUERY_GID_TABLE_RESP_NUM_ENTRIES, abi.Bytes(&count)).Run()
	if err != nil {
		return nil, err
	}
	entries := make([]abi.GIDEntry, count)
	for i := range entries {
		copy(abi.Bytes(&entries[i]), table[i*gidEntrySize:])
	}
	return entries, nil
}

const gidEntrySize = 32

// maxGIDEntries follows from an attribute's 16-bit length.
const maxGIDEntries = (1<<16 - 1) / gidEntrySize
