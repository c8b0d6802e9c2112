# JSON tokens, checked as they are read. Included by _scan.pyx so that they inline there.
# The text is valid UTF-8 and ends with a zero byte, which no token accepts.

from cpython.conversion cimport PyOS_string_to_double
from libc.string cimport memcmp

cdef enum:
    DEEPEST = 200  # levels of nesting in a value that the format does not define

cdef struct Span:
    const unsigned char* text
    int size

cdef double[23] TENS = [
    1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16,
    1e17, 1e18, 1e19, 1e20, 1e21, 1e22,
]


cdef inline bint _digit(unsigned char byte) noexcept:
    return c'0' <= byte <= c'9'


cdef inline bint _is(Span span, const char* word, int size) noexcept:
    return span.size == size and memcmp(span.text, word, size) == 0


cdef inline str _text(Span span):
    return (<const char*>span.text)[:span.size].decode()


@cython.final
cdef class Tokens:
    cdef bytes data
    cdef const unsigned char* begin
    cdef const unsigned char* at
    cdef const unsigned char* end
    cdef list unescaped  # keeps alive the strings that spans point to

    def __init__(self, bytes data):
        self.data, self.unescaped = data, []
        self.begin = self.at = data
        self.end = self.begin + len(data)

    cdef int fail(self, str cause) except -1:
        cdef Py_ssize_t offset = self.at - self.begin
        line = self.data.count(b"\n", 0, offset) + 1
        row = self.data[self.data.rfind(b"\n", 0, offset) + 1:offset]
        column = len(row.decode(errors="ignore")) + 1
        raise EgoptError(f"line {line}, column {column}: {cause}")

    cdef int expected(self, str what) except -1:
        offset = self.at - self.begin
        found = self.data[offset:offset + 12].decode(errors="ignore").split("\n")[0]
        found = repr(found) if self.at < self.end else "the end of the file"
        return self.fail(f"broken JSON: expected {what}, but found {found}")

    cdef inline unsigned char peek(self) noexcept:
        """The first byte of the next token."""
        cdef const unsigned char* at = self.at
        while at[0] == c' ' or at[0] == c'\n' or at[0] == c'\r' or at[0] == c'\t':
            at += 1
        self.at = at
        return at[0]

    cdef inline bint word(self, const char* word, int size) noexcept:
        if self.peek() == word[0] and self.end - self.at >= size:
            if memcmp(self.at, word, size) == 0:
                self.at += size
                return True
        return False

    cdef inline bint enter(self, unsigned char close) noexcept:
        """Step over an opening bracket, and say whether an item follows."""
        self.at += 1
        if self.peek() == close:
            self.at += 1
            return False
        return True

    cdef inline int more(self, unsigned char close) except -1:
        """After an item: whether another follows."""
        cdef unsigned char byte = self.peek()
        if byte != c',' and byte != close:
            self.expected(f"',' or '{chr(close)}'")
        self.at += 1
        return byte == c','

    cdef inline int key(self, Span* span) except -1:
        if self.peek() != c'"':
            self.expected("a key in double quotes")
        self.string(span)
        if self.peek() != c':':
            self.expected("':'")
        self.at += 1
        return 0

    cdef inline int string(self, Span* span) except -1:
        cdef const unsigned char* at = self.at + 1
        while at[0] != c'"' and at[0] != c'\\' and at[0] >= 32:
            at += 1
        if at[0] != c'"':
            return self.escaped_string(span)
        span.text, span.size = self.at + 1, at - self.at - 1
        self.at = at + 1
        return 0

    cdef int escaped_string(self, Span* span) except -1:
        cdef const unsigned char* at = self.at + 1
        cdef bytes text
        while at[0] != c'"':
            at += at[0] == c'\\'
            if at[0] < 32:
                self.at = at
                self.expected("the rest of a string")
            at += 1
        try:
            text = orjson.loads((<const char*>self.at)[:at + 1 - self.at]).encode()
        except orjson.JSONDecodeError:
            self.fail("broken JSON: the string has an invalid escape")
        self.unescaped.append(text)
        span.text, span.size = text, len(text)
        self.at = at + 1
        return 0

    cdef inline int digits(self) except -1:
        if not _digit(self.at[0]):
            self.expected("a digit")
        while _digit(self.at[0]):
            self.at += 1
        return 0

    cdef int number(self, double* value) except -1:
        """Return whether the number is written as an integer."""
        cdef const unsigned char* first = self.at
        cdef const unsigned char* point = NULL
        cdef const unsigned char* at
        cdef char* stop
        cdef bint exponent = False
        cdef long long whole = 0
        self.at += self.at[0] == c'-'
        at = self.at
        if self.at[0] == c'0':
            self.at += 1
        else:
            self.digits()
        if self.at[0] == c'.':
            self.at += 1
            point = self.at
            self.digits()
        if self.at[0] == c'e' or self.at[0] == c'E':
            exponent = True
            self.at += 2 if self.at[1] == c'+' or self.at[1] == c'-' else 1
            self.digits()
        if exponent or self.at - at > 15:
            value[0] = PyOS_string_to_double(<const char*>first, &stop, NULL)
        else:  # both operands are exact, so their quotient is correctly rounded
            while at < self.at:
                if at[0] != c'.':
                    whole = whole * 10 + (at[0] - c'0')
                at += 1
            value[0] = whole / TENS[0 if point == NULL else self.at - point]
            if first[0] == c'-':
                value[0] = -value[0]
        return point == NULL and not exponent

    cdef inline bint at_number(self) noexcept:
        return _digit(self.peek()) or (self.at[0] == c'-' and _digit(self.at[1]))

    cdef int skip(self, int depth) except -1:
        cdef unsigned char byte = self.peek(), close
        cdef Span span
        cdef double value
        cdef bint more
        if byte == c'"':
            self.string(&span)
        elif byte == c'{' or byte == c'[':
            if depth == DEEPEST:
                self.fail(f"values nest more than {DEEPEST} deep")
            close = c'}' if byte == c'{' else c']'
            more = self.enter(close)
            while more:
                if byte == c'{':
                    self.key(&span)
                self.skip(depth + 1)
                more = self.more(close)
        elif self.at_number():
            self.number(&value)
            if not isfinite(value):
                self.fail("the number before this is too large")
        elif not (self.word("true", 4) or self.word("false", 5) or self.word("null", 4)):
            self.expected("a value")
        return 0

    cdef str excerpt(self):
        """The next value, shortened for a message."""
        self.peek()
        begin = self.at - self.begin
        for name in (b"NaN", b"Infinity", b"-Infinity"):
            if self.data.startswith(name, begin):
                return name.decode()
        self.skip(0)
        end = min(self.at - self.begin, begin + 200)
        text = " ".join(self.data[begin:end].decode(errors="ignore").split())
        return text if len(text) <= 40 else text[:37] + "..."
