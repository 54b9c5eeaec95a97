// Work for a while, and print how many times the kernel `count` ran.
//
//   busy_threads launches|graphs|streams|modules|long-loads|waits SECONDS
#include "busy_threads.cuh"

int main(int words, char** word) {
  CHECK(cudaFree(nullptr));
  std::thread first = start_working(word[1], true), second = start_working(word[1], false);
  std::this_thread::sleep_for(std::chrono::duration<double>(atof(word[2])));
  is_over = true;
  first.join();
  second.join();
  printf("%ld\n", counted.load());
}
