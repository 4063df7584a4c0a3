#include "collectives/shm/courier.h"

#include <algorithm>
#include <cstring>

#include "base/text.h"

namespace lockstep::shm {

void Courier::exchange(std::span<const Send> sends, std::span<const Receive> receives) {
  sends_ = sends;
  receives_ = receives;
  for (int place = 0; place < room_.size(); ++place) {
    peers_[place] = {};
    load_next(place);
  }
  for (int peer = unfinished_peer(); peer >= 0; peer = unfinished_peer()) {
    room_.await(peer, Room::WokenBy::kAnyPeer, room_.spin(), [&] { return advance() || unfinished_peer() != peer; });
  }
}

bool Courier::advance() {
  bool moved = false;
  for (int distance = 1; distance < room_.size(); ++distance) {
    moved |= post((room_.place() + distance) % room_.size());
    moved |= take((room_.place() + room_.size() - distance) % room_.size());
  }
  return moved;
}

bool Courier::post(int to) {
  const std::span<const std::byte> rest = peers_[to].outgoing;
  if (rest.empty() || lane_is_full(to)) return false;
  Desk& desk = room_.desk(room_.place());

  if (const auto [buffer, offset] = locate(buffers_, room_.place(), rest); buffer != nullptr) {
    leave_note(to, {.buffer = buffer->id, .offset = offset, .bytes = rest.size(), .rest = rest.size()});
    peers_[to].lent_until = desk.lane_to(to).posted.load(std::memory_order_relaxed);
    return true;
  }

  // Peers that are due the same bytes keep pace with the slowest, so that they go on sharing slots.
  const auto shares = [&](int place) {
    return peers_[place].outgoing.data() == rest.data() && peers_[place].outgoing.size() == rest.size();
  };
  std::uint32_t readers = 0;
  for (int place = 0; place < room_.size(); ++place) {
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
  std::memcpy(&desk.outbox[note.offset], rest.data(), note.bytes);
  slot->count.store(readers, std::memory_order_relaxed);
  for (int place = 0; place < room_.size(); ++place) {
    if (shares(place)) leave_note(place, note);
  }
  return true;
}

void Courier::leave_note(int to, Note note) {
  Lane& lane = room_.desk(room_.place()).lane_to(to);
  const std::uint64_t posted = lane.posted.load(std::memory_order_relaxed);
  lane.notes[posted % Lane::kNotes] = note;
  lane.posted.store(posted + 1);
  room_.wake(to);
  peers_[to].outgoing = peers_[to].outgoing.subspan(note.bytes);
  load_next(to);
}

bool Courier::take(int from) {
  std::span<std::byte>& rest = peers_[from].incoming;
  if (rest.empty()) return false;
  Desk& desk = room_.desk(from);
  Lane& lane = desk.lane_to(room_.place());
  const std::uint64_t taken = lane.taken.load(std::memory_order_relaxed);
  if (lane.posted.load() == taken) return false;

  const Note note = lane.notes[taken % Lane::kNotes];
  if (note.rest != rest.size()) {
    throw GroupError{text("rank ", room_.rank_at(from), " sent ", note.rest, " bytes where rank ",
                          room_.rank_at(room_.place()), " expected ", rest.size())};
  }
  std::memcpy(rest.data(), source_of(note, from), note.bytes);
  if (note.buffer == 0) desk.readers[note.offset / Desk::kSlotBytes].count.fetch_sub(1);
  lane.taken.store(taken + 1);
  room_.wake(from);
  rest = rest.subspan(note.bytes);
  load_next(from);
  return true;
}

void Courier::load_next(int place) {
  Peer& peer = peers_[place];
  for (; peer.outgoing.empty() && peer.next_send < sends_.size(); ++peer.next_send) {
    if (sends_[peer.next_send].to == place) peer.outgoing = sends_[peer.next_send].bytes;
  }
  for (; peer.incoming.empty() && peer.next_receive < receives_.size(); ++peer.next_receive) {
    if (receives_[peer.next_receive].from == place) peer.incoming = receives_[peer.next_receive].bytes;
  }
}

int Courier::unfinished_peer() const {
  Desk& desk = room_.desk(room_.place());
  int held_up = -1;  // A peer that waits for a free slot is to blame only if no other is.
  for (int place = 0; place < room_.size(); ++place) {
    const Peer& peer = peers_[place];
    if (!peer.incoming.empty() || (peer.lent_until != 0 && desk.lane_to(place).taken < peer.lent_until)) return place;
    if (!peer.outgoing.empty() && (held_up < 0 || lane_is_full(place))) held_up = place;
  }
  return held_up;
}

bool Courier::lane_is_full(int to) const {
  const Lane& lane = room_.desk(room_.place()).lane_to(to);
  return lane.posted.load(std::memory_order_relaxed) - lane.taken.load() == Lane::kNotes;
}

const std::byte* Courier::source_of(const Note& note, int from) const {
  if (note.buffer == 0) return &room_.desk(from).outbox[note.offset];
  return std::ranges::find(buffers_, note.buffer, &SharedBuffer::id)->copies[from].data() + note.offset;
}

}  // namespace lockstep::shm
