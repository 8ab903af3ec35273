package proxy

import (
	"time"

	"golang.org/x/sys/unix"
)

// socketUnsentFor is how long a socket that has data to send has sent none.
func socketUnsentFor(fd uintptr) time.Duration {
	info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil || info.Notsent_bytes == 0 {
		return 0
	}
	return time.Duration(info.Last_data_sent) * time.Millisecond
}
