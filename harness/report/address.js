// The page's address holds the open result and the filters: #ID?text=…&sort=…

function addressFor(result, filters) {
  const query = String(new URLSearchParams(Object.entries(filters).filter(([, value]) => value)));
  return `#${result ? encodeURIComponent(result.id) : ""}${query && `?${query}`}`;
}

function decoded(text) {
  // Piece by piece, since an id that nobody has escaped may hold a percent sign.
  return text.replace(/(%[0-9a-f]{2})+/gi, (piece) => {
    try {
      return decodeURIComponent(piece);
    } catch {
      return piece;
    }
  });
}

/** `id` is what the address names, and `result` is undefined if the report has no such one. */
function readAddress(results) {
  const whole = location.hash.slice(1);
  const find = (text) => results.find((each) => each.id === decoded(text)) ?? results.find((each) => each.id === text);
  const result = whole && find(whole);
  if (result || !whole.includes("?")) return { id: decoded(whole), result: result || undefined, filters: {} };
  const [id, query] = [whole.slice(0, whole.lastIndexOf("?")), whole.slice(whole.lastIndexOf("?") + 1)];
  return { id: decoded(id), result: id ? find(id) : undefined, filters: Object.fromEntries(new URLSearchParams(query)) };
}
