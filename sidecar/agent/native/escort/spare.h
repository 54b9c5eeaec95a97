// Declare what the parts that keep the spare copy share. The rest of the escort calls them through escort.h.
//
// Only nsys's daemon can make a report of what nsys's library wrote, and `docker kill` ends the daemon too. So each
// process also writes its records to a file of its own, of which the collector can make a report.live.
#include "../common/records.h"
#include "escort.h"

// An id is a hash of the text, or is made from something of this process's that stands for the text.
enum source { OF_KERNEL_NAME = 1, OF_RUNTIME_CALL, OF_DRIVER_CALL, OF_DOMAIN, OF_REGISTERED };
uint64_t id_of(enum source source, uint64_t identity);

// spare_queue.c
bool keeps_spare(void);
void keep(struct record record);
void keep_for_every_copy(struct record record);
void give_up_copy(uint32_t number);

struct batch {
  struct batch *next;
  uint32_t copy_number;
  size_t count;
  struct record records[];
};
struct batch *take_batches(void);
void free_batch(struct batch *batch);
size_t lasting_records(const struct record **records);

// spare_names.c
bool is_new_to_copy(uint64_t id);
void keep_text(uint64_t id, const char *text, void (*keeping)(struct record));
uint64_t keep_name(const char *text);
