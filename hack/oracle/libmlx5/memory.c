/* Prints what the library writes for the card to read. */
#include "oracle.h"

#include <signal.h>
#include <sys/mman.h>

struct queue queues[MAX_HANDLES];

enum { LINE_SIZE = 64, UNTOUCHED = 0xee };

static uint8_t *doorbells;
static size_t doorbells_size;
static bool rung;

void print_hex(const void *bytes, size_t size)
{
	for (const uint8_t *b = bytes; size--; b++) {
		putchar_unlocked("0123456789abcdef"[*b >> 4]);
		putchar_unlocked("0123456789abcdef"[*b & 15]);
	}
}

void watch_queue(uint32_t handle, uint64_t ring, size_t size, uint64_t record, size_t record_size)
{
	queues[handle] = (struct queue){(uint8_t *)ring, (uint8_t *)record, size, record_size, calloc(1, size), {0}};
	MUST(queues[handle].ring_seen);
}

void forget_queue(uint32_t handle)
{
	MUST(handle < MAX_HANDLES);
	free(queues[handle].ring_seen);
	queues[handle] = (struct queue){0};
}

static void print_change(const char *what, int handle, uint8_t *now, uint8_t *seen, size_t at, size_t size)
{
	if (!memcmp(now + at, seen + at, size))
		return;
	printf("< %s %d %zu ", what, handle, at);
	print_hex(memcpy(seen + at, now + at, size), size);
	putchar('\n');
}

static void print_changes(void)
{
	for (int handle = 0; handle < MAX_HANDLES; handle++) {
		struct queue *q = &queues[handle];
		if (!q->ring)
			continue;
		if (memcmp(q->ring, q->ring_seen, q->size))
			for (size_t at = 0; at < q->size; at += LINE_SIZE)
				print_change("ring", handle, q->ring, q->ring_seen, at, LINE_SIZE);
		print_change("record", handle, q->record, q->record_seen, 0, q->record_size);
	}
}

/* The doorbell page is kept protected, so a store to it stops here first, and
 * whatever has changed by now came before it. The library is not in stdio then.
 */
static void on_fault(int number, siginfo_t *fault, void *context)
{
	(void)context;
	if ((size_t)((uint8_t *)fault->si_addr - doorbells) >= doorbells_size) {
		signal(number, SIG_DFL);
		return;
	}
	print_changes();
	unwatch_doorbells();
	memset(doorbells, UNTOUCHED, doorbells_size);
	rung = true;
}

void *map_doorbells(size_t size)
{
	MUST(!doorbells);
	doorbells_size = size;
	doorbells = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	MUST(!sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, NULL));
	return doorbells;
}

void unwatch_doorbells(void) { MUST(!mprotect(doorbells, doorbells_size, PROT_READ | PROT_WRITE)); }

/* print_effects follows a call: its doorbell, then what changed after that. */
void print_effects(void)
{
	if (rung) {
		for (size_t at = 0; at < doorbells_size; at += 8) {
			if (*(uint64_t *)(doorbells + at) == UNTOUCHED * 0x0101010101010101u)
				continue;
			printf("< doorbell %zu ", at);
			print_hex(doorbells + at, 8);
			putchar('\n');
		}
		MUST(!mprotect(doorbells, doorbells_size, PROT_NONE));
		rung = false;
	}
	print_changes();
}

/* write_entry plays the card, which marks an entry with the parity of its lap. */
void write_entry(uint32_t cq, uint32_t index, const uint8_t *entry)
{
	size_t entries = queues[cq].size / ENTRY_SIZE;
	uint8_t *slot = memcpy(queues[cq].ring + (index & (entries - 1)) * ENTRY_SIZE, entry, ENTRY_SIZE);
	slot[ENTRY_SIZE - 1] |= (index & entries) != 0;
}
