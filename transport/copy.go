package transport

import (
	"io"
)

// ReadFrom writes what it reads from r, to its end, as [io.ReaderFrom] describes.
// As with TCP, even an error of r comes inside a [net.OpError].
func (c *Conn) ReadFrom(r io.Reader) (int64, error) {
	n, err := relay(c, r)
	return n, c.conn.opError("readfrom", err)
}

// WriteTo writes what it reads to w, to the stream's end, as [io.WriterTo] describes.
// As with TCP, even an error of w comes inside a [net.OpError].
func (c *Conn) WriteTo(w io.Writer) (int64, error) {
	n, err := relay(w, c)
	return n, c.conn.opError("writeto", err)
}

// relay copies through a buffer that grows only while it keeps being filled, so
// that idle connections hold little. The rings are never lent to w or r, since
// the peer could change the bytes under them.
func relay(w io.Writer, r io.Reader) (total int64, err error) {
	buffer := make([]byte, 2<<10)
	for {
		n, readErr := r.Read(buffer)
		if n > 0 {
			written, err := w.Write(buffer[:n])
			if total += int64(written); err == nil && written < n {
				err = io.ErrShortWrite
			}
			if err != nil {
				return total, err
			}
		}
		switch {
		case readErr == io.EOF: // a wrapped one is a failure
			return total, nil
		case readErr != nil:
			return total, readErr
		case n == len(buffer) && n < copyStep:
			buffer = make([]byte, min(4*n, copyStep))
		}
	}
}
