#include "collectives/shm/mailbox.h"

#include <algorithm>

namespace lockstep::shm {
namespace {

template <class Bytes>
void use_up(std::optional<Bytes>& rest, std::size_t bytes) {
  rest = bytes < rest->size() ? std::optional{rest->subspan(bytes)} : std::nullopt;
}

}  // namespace

void Mailbox::exchange(std::span<const Send> sends, std::span<const Receive> receives) {
  sends_ = sends;
  receives_ = receives;
  for (int place = 0; place < context_.size(); ++place) {
    peers_[place] = {};
    load_next(place);
  }
  if (!context_.is_confirmed()) {  // The first pieces are on their way while the calls are compared.
    for (int distance = 1; distance < context_.size(); ++distance)
      post((context_.place() + distance) % context_.size());
    context_.confirm();
  }
  for (int peer = unfinished_peer(); peer >= 0; peer = unfinished_peer()) {
    context_.await(peer, ShmContext::WokenBy::kAnyPeer, context_.spin(),
                   [&] { return advance() || unfinished_peer() != peer; });
  }
}

bool Mailbox::advance() {
  bool moved = false;
  for (int distance = 1; distance < context_.size(); ++distance) {
    moved |= post((context_.place() + distance) % context_.size());
    moved |= take((context_.place() + context_.size() - distance) % context_.size());
  }
  return moved;
}

bool Mailbox::post(int to) {
  if (!peers_[to].outgoing || lane_is_full(to)) return false;
  const std::span<const std::byte> rest = *peers_[to].outgoing;
  Desk& desk = context_.desk(context_.place());

  if (const auto [buffer, offset] = locate(buffers_, context_.place(), rest); buffer != nullptr) {
    leave_note(to, {.buffer = buffer->id, .offset = offset, .bytes = rest.size(), .rest = rest.size()});
    peers_[to].lent_until = desk.lane_to(to).posted.load(std::memory_order_relaxed);
    return true;
  }

  // Peers that are due the same bytes keep pace with the slowest, so that they go on sharing slots.
  const auto shares = [&](int place) {
    const auto& due = peers_[place].outgoing;
    return due && due->data() == rest.data() && due->size() == rest.size();
  };
  std::uint32_t readers = 0;
  for (int place = 0; place < context_.size(); ++place) {
    if (!shares(place)) continue;
    if (lane_is_full(place)) return false;
    ++readers;
  }
  const auto slot = std::ranges::find_if(desk.readers, [](const Desk::Readers& left) { return left.count == 0; });
  if (slot == desk.readers.end()) return false;

  const Note note{.buffer = 0,
                  .offset = (slot - desk.readers.begin()) * Desk::kSlotBytes,
                  .bytes = std::min(rest.size(), Desk::kSlotBytes),
                  .rest = rest.size()};
  std::copy_n(rest.data(), note.bytes, &desk.outbox[note.offset]);
  slot->count.store(readers, std::memory_order_relaxed);
  for (int place = 0; place < context_.size(); ++place) {
    if (shares(place)) leave_note(place, note);
  }
  return true;
}

void Mailbox::leave_note(int to, Note note) {
  Lane& lane = context_.desk(context_.place()).lane_to(to);
  const std::uint64_t posted = lane.posted.load(std::memory_order_relaxed);
  lane.notes[posted % Lane::kNotes] = note;
  lane.posted.store(posted + 1);
  context_.wake(to);
  use_up(peers_[to].outgoing, note.bytes);
  load_next(to);
}

bool Mailbox::take(int from) {
  std::optional<std::span<std::byte>>& rest = peers_[from].incoming;
  if (!rest) return false;
  Desk& desk = context_.desk(from);
  Lane& lane = desk.lane_to(context_.place());
  const std::uint64_t taken = lane.taken.load(std::memory_order_relaxed);
  if (lane.posted.load() == taken) return false;

  const Note note = lane.notes[taken % Lane::kNotes];
  if (note.rest != rest->size()) {
    throw lengths_differ(context_.rank_at(from), note.rest, context_.rank_at(context_.place()), rest->size());
  }
  std::copy_n(source_of(note, from), note.bytes, rest->data());
  if (note.buffer == 0) desk.readers[note.offset / Desk::kSlotBytes].count.fetch_sub(1);
  lane.taken.store(taken + 1);
  context_.wake(from);
  use_up(rest, note.bytes);
  load_next(from);
  return true;
}

void Mailbox::load_next(int place) {
  Peer& peer = peers_[place];
  for (; !peer.outgoing && peer.next_send < sends_.size(); ++peer.next_send) {
    if (sends_[peer.next_send].to == place) peer.outgoing = sends_[peer.next_send].bytes;
  }
  for (; !peer.incoming && peer.next_receive < receives_.size(); ++peer.next_receive) {
    if (receives_[peer.next_receive].from == place) peer.incoming = receives_[peer.next_receive].bytes;
  }
}

int Mailbox::unfinished_peer() const {
  Desk& desk = context_.desk(context_.place());
  int held_up = -1;  // A peer that waits for a free slot is to blame only if no other is.
  for (int place = 0; place < context_.size(); ++place) {
    const Peer& peer = peers_[place];
    if (peer.incoming || (peer.lent_until != 0 && desk.lane_to(place).taken < peer.lent_until)) return place;
    if (peer.outgoing && (held_up < 0 || lane_is_full(place))) held_up = place;
  }
  return held_up;
}

bool Mailbox::lane_is_full(int to) const {
  const Lane& lane = context_.desk(context_.place()).lane_to(to);
  return lane.posted.load(std::memory_order_relaxed) - lane.taken.load() == Lane::kNotes;
}

const std::byte* Mailbox::source_of(const Note& note, int from) const {
  if (note.buffer == 0) return &context_.desk(from).outbox[note.offset];
  return std::ranges::find(buffers_, note.buffer, &SharedBuffer::id)->copies[from].data() + note.offset;
}

}  // namespace lockstep::shm
