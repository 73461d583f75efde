package serve

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"github.com/cgrun/cgrun/internal/jsonin"
)

const (
	// maxLine bounds a request, and maxID its id as it is written.
	maxLine = 16 << 20
	maxID   = 1 << 10
)

// request is a message from the client.
type request struct {
	// id is nil for a notification, which gets no response.
	id     jsonin.Value
	method string
	params []jsonin.Member
	// size is the length of its line.
	size int
}

// nullID is in the response to a request whose id cannot be read.
var nullID = jsonin.Value("null")

// readLine returns the next line, which is valid until the next read. Of one that is
// longer than maxLine, it keeps only enough to show that.
func readLine(r *bufio.Reader) ([]byte, error) {
	var line []byte
	for {
		part, err := r.ReadSlice('\n')
		if part = bytes.TrimSuffix(part, []byte("\n")); line == nil && err == nil {
			return part, nil
		}
		line = append(line, part[:min(len(part), maxLine+1-len(line))]...)
		switch {
		case errors.Is(err, bufio.ErrBufferFull):
		case errors.Is(err, io.EOF) && len(line) > 0:
			return line, nil
		default:
			return line, err
		}
	}
}

// parseRequest reads one line. With an error, the request has only the id to answer to.
// A blank line gives a request with no method.
func parseRequest(line []byte) (request, error) {
	size := len(line)
	line = bytes.Trim(bytes.TrimPrefix(line, []byte("\ufeff")), " \t\r")
	if len(line) == 0 && size <= maxLine {
		return request{}, nil
	}
	members, err := jsonin.Members(line)
	envelope := params{members: members}
	r := request{id: envelope.takeEvenNull("id"), size: size}
	idErr := checkID(r.id)
	// Unless the line turns out to be a proper notification, it is answered.
	refused := request{id: r.id}
	if r.id == nil || idErr != nil {
		refused.id = nullID
	}
	switch {
	case size > maxLine:
		return refused, malformed(invalidRequest, "the request is longer than the limit of %d MiB", maxLine>>20)
	case err != nil && !json.Valid(line):
		return request{id: nullID}, malformed(parseError, "the line is not JSON: %v", json.Unmarshal(line, new(struct{})))
	case jsonin.KindOf(line) == jsonin.Array:
		return refused, malformed(invalidRequest, "batches are not supported; send each request on a line of its own")
	case err != nil:
		return refused, malformed(invalidRequest, "the request %v", err)
	case idErr != nil:
		return refused, malformed(invalidRequest, "id %v", idErr)
	}

	if version, _ := jsonin.Text(envelope.take("jsonrpc")); version != "2.0" {
		return refused, malformed(invalidRequest, `the request must have "jsonrpc": "2.0"`)
	}
	if r.method, _ = jsonin.Text(envelope.take("method")); r.method == "" {
		return refused, malformed(invalidRequest, `the request must have a "method", which is a string`)
	}
	given := envelope.take("params")
	if len(envelope.members) > 0 {
		return refused, malformed(invalidRequest, `the request has the unknown key %.60q; a method's own go in "params"`, envelope.members[0].Key)
	}
	if given != nil {
		if r.params, err = jsonin.Members(given); err != nil {
			return request{id: r.id}, malformed(invalidParams, "params %v", err)
		}
	}
	return r, nil
}

func checkID(id jsonin.Value) error {
	switch kind := jsonin.KindOf(id); {
	case kind != jsonin.Null && kind != jsonin.String && kind != jsonin.Number:
		return fmt.Errorf("must be a string or a number, not %s", kind)
	case len(id) > maxID:
		return fmt.Errorf("is longer than %d bytes", maxID)
	case !utf8.Valid(id):
		return errors.New("is not UTF-8")
	}
	return nil
}
