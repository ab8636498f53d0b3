/* A helper that ignores its questions, and sends the file STREAM on its socket. */
#include <fcntl.h>
#include <sys/sendfile.h>

int main(void) { return sendfile(3, open(STREAM, O_RDONLY), 0, 1 << 16) < 0; }
