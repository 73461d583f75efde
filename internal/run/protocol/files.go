package protocol

import "os"

// File refers to one of the files that travel with a message. Zero is none.
type File int

// Files are the files that travel with a message.
type Files []*os.File

// Add sends file along, unless it is nil.
func (f *Files) Add(file *os.File) File {
	if file == nil {
		return 0
	}
	*f = append(*f, file)
	return File(len(*f))
}

// Take hands a file over to the caller, or gives nil if there is none.
func (f *Files) Take(ref File) (file *os.File) {
	if ref > 0 && int(ref) <= len(*f) {
		file, (*f)[ref-1] = (*f)[ref-1], nil
	}
	return file
}
