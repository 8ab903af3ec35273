package coalesce

import (
	"bytes"
	"errors"
	"io"
	"net"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

type recorder struct {
	net.Conn
	bytes  []byte
	writes []int
	err    error
}

func (r *recorder) Write(p []byte) (int, error) {
	r.bytes, r.writes = append(r.bytes, p...), append(r.writes, len(p))
	return len(p), r.err
}

func TestFullRecordsGoOutTogetherAndNoneIsLeftBehind(t *testing.T) {
	const full = fullRecord + 22
	for _, c := range []struct{ records, writes []int }{
		{[]int{100, 200}, []int{100, 200}},
		{[]int{full, full, 31, 50}, []int{2*full + 31, 50}},
		{[]int{full, full, full, full, full, 9}, []int{4 * full, full + 9}},
		{[]int{full}, []int{full}},
		{[]int{full, 2 * maxHeld}, []int{full, 2 * maxHeld}},
	} {
		synctest.Test(t, func(t *testing.T) {
			socket := &recorder{}
			coalescing := &conn{Conn: socket}
			var sent []byte
			for i, size := range c.records {
				record := bytes.Repeat([]byte{byte(i)}, size)
				sent = append(sent, record...)
				if n, err := coalescing.Write(record); n != size || err != nil {
					t.Fatalf("wrote %d of %d: %v", n, size, err)
				}
			}
			time.Sleep(holdTime)
			synctest.Wait()
			if !slices.Equal(socket.writes, c.writes) || !bytes.Equal(socket.bytes, sent) {
				t.Errorf("%v went out as %v, want %v and the same bytes", c.records, socket.writes, c.writes)
			}
		})
	}
}

func TestTheFailureOfAHeldWriteFailsTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		socket := &recorder{err: io.ErrClosedPipe}
		coalescing := &conn{Conn: socket}
		_, _ = coalescing.Write(make([]byte, fullRecord))
		time.Sleep(holdTime)
		synctest.Wait()
		if _, err := coalescing.Write([]byte("x")); !errors.Is(err, io.ErrClosedPipe) || len(socket.writes) != 1 {
			t.Errorf("got %v after the writes %v", err, socket.writes)
		}
	})
}

func (r *recorder) Read(p []byte) (int, error) { return len(p), nil }

func TestOnlyAReadAfterAWindowUpdateOfALargeAnswerWaits(t *testing.T) {
	for name, c := range map[string]struct {
		records, read int
		pause, want   time.Duration
	}{
		"an update":            {largeAnswer, maxUpdateRecord, 0, holdTime},
		"a request":            {largeAnswer, maxUpdateRecord + 1, 0, 0},
		"after a small answer": {largeAnswer - 1, maxUpdateRecord, 0, 0},
		"long after":           {largeAnswer, maxUpdateRecord, updateTime, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			coalescing := &conn{Conn: &recorder{}}
			for range 2 { // earlier answers, which must not count
				_, _ = coalescing.Write(make([]byte, fullRecord))
				_, _ = coalescing.Read(make([]byte, maxUpdateRecord+1))
			}
			for range c.records {
				_, _ = coalescing.Write(make([]byte, fullRecord))
			}
			time.Sleep(c.pause)
			began := time.Now()
			for range 2 {
				_, _ = coalescing.Read(make([]byte, c.read))
			}
			if took := time.Since(began); took != c.want {
				t.Errorf("%s: the reads took %s, want %s", name, took, c.want)
			}
		})
	}
}
