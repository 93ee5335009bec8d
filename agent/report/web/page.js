import {byId, isPressed, make, setPressed} from './dom.js';
import {Explorer} from './explorer.js';
import {counted} from './units.js';

function linkSections() {
  for (const {id} of document.querySelectorAll('section[id]:not([hidden])')) {
    const link = make('a', {href: `#${id}`}, id);
    // Following the link would replace the view in the address.
    link.addEventListener('click', (event) => {
      event.preventDefault();
      const section = byId(id, HTMLElement);
      section.tabIndex = -1;
      section.focus({preventScroll: true});
      section.scrollIntoView();
    });
    byId('links', HTMLElement).append(link);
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
  expand.addEventListener('click', () => {
    setPressed(expand, !isPressed(expand));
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
