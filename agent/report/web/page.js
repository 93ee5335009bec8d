import {byId, isPressed, latch, make} from './dom.js';
import {Explorer} from './explorer.js';
import {counted} from './units.js';

function linkSections() {
  for (const {id} of document.querySelectorAll('section[id]:not([hidden])')) {
    byId('links', HTMLElement).append(make('a', {href: `#${id}`}, id));
  }
}

function offerThemes() {
  const button = byId('theme', HTMLElement);
  const {style} = document.documentElement;
  const prefersDark = window.matchMedia('(prefers-color-scheme: dark)');
  const other = () => {
    const isDark = style.colorScheme ? style.colorScheme === 'dark' : prefersDark.matches;
    return isDark ? 'light' : 'dark';
  };
  const nameTheOther = () => { button.textContent = other(); };
  nameTheOther();
  prefersDark.addEventListener('change', nameTheOther);
  button.addEventListener('click', () => {
    style.colorScheme = other();
    nameTheOther();
  });
}

function offerThreadSearch() {
  const groups = [...byId('threads', HTMLElement).querySelectorAll('details')];
  const search = byId('thread-search', HTMLInputElement);
  const expand = byId('thread-expand', HTMLElement);
  search.addEventListener('input', () => {
    const query = search.value.toLowerCase();
    for (const group of groups) {
      group.hidden = !(group.textContent || '').toLowerCase().includes(query);
    }
    const shown = groups.filter(({hidden}) => !hidden);
    if (shown.length === 1) shown[0].open = true;
    byId('thread-matches', HTMLElement).textContent =
        query && `${shown.length} of ${counted(groups.length, 'stack')}`;
  });
  latch(expand, () => {
    for (const group of groups) group.open = isPressed(expand);
  });
}

/** @type {ProfileData[]} */
const pageProfiles = JSON.parse(byId('data', HTMLScriptElement).text);
document.documentElement.classList.add('has-script');
offerThemes();
if (document.getElementById('threads')) offerThreadSearch();
if (pageProfiles.length > 0) new Explorer(pageProfiles);
linkSections();
